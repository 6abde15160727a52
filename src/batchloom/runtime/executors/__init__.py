"""Where tasks run: a module for each kind of worker, and what processes need."""
