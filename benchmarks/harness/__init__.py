"""Runs the workloads and measurements, and reports them. Knows none of them by name."""
