"""Benchmarks of batchloom against other data loaders. See docs/performance.md."""
