"""How many reads are under way at once."""

from batchloom.blocks.threads import available_cores

REQUESTS = 8
"""Remote reads in flight at once."""


def thread_count(local: bool) -> int:
    return available_cores() if local else max(REQUESTS, available_cores())
