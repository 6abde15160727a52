"""What is done to rows: the user's functions, casts, collation and packing."""
