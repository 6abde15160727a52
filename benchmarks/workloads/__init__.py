"""Jobs timed against peers, one module for each family, each listing its `Workload`s in `CASES`.

Every environment imports every module here, so anything but NumPy is imported inside the side that uses it.
"""
