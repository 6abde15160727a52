"""Figures held against bounds, one module for each subject, each listing its `Measurement`s in `CASES`.

As with the workloads, anything but NumPy is imported inside the function that uses it.
"""
