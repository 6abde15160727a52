"""Files that are reached through fsspec."""
