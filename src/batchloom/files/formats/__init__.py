"""A module or a folder for each format, and what several of them share."""
