"""Rows that may not have been computed yet. They can be cut, reordered and sent to a worker before any code runs."""
