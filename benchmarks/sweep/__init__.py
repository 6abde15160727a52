"""Every operation, source and option, at three sizes, on data that the workloads do not use."""
