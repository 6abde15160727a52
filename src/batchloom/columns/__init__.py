"""Data as trees of columns, and the ways between samples, columns and batches."""
