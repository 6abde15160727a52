"""Files read in place: one module for each format, over one way to find, open, split and index them."""
