"""Reads memory use, in megabytes. The figures for shared pages need Linux."""

import tracemalloc

MB = 1e6


def peak_allocated(function, *arguments):
    """The most that Python and NumPy held at once during the call, beyond what they held before."""
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1] / MB
    finally:
        tracemalloc.stop()


def family():
    """This process, then its descendants."""
    import psutil

    me = psutil.Process()
    return [me, *(child for child in me.children(recursive=True) if child.status() != psutil.STATUS_ZOMBIE)]


def resident():
    return family()[0].memory_info().rss / MB


def private(process):
    """Resident memory that is neither a file nor shared memory."""
    info = process.memory_info()
    return (info.rss - info.shared) / MB


def total():
    """The memory of the whole family, with each shared page counted once."""
    return sum(process.memory_full_info().pss for process in family()) / MB
