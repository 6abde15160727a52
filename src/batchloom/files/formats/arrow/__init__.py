"""Arrow's files, and its arrays and tables as columns."""
