"""The node protocols and the operations. A node is a frozen value that knows its own arithmetic."""
