"""What readers refuse, and the error that they refuse it with."""

BUDGET = 1 << 30
"""Bytes of decoded rows that one dataset keeps, unless it is given another budget."""
MIN_BUDGET = 1 << 16
MAX_LINE = 1 << 27
"""Bytes in a line of text, a CSV row or a JSON record."""
MAX_RECORD = 1 << 30
"""Bytes in a TFRecord or RecordIO record, or in a sample of a tar file."""
MAX_DEPTH = 100
MAX_FIELDS = 4096
"""Distinct keys among JSON records, TFRecord features or tar samples, since every sample gets them all."""


class FileError(ValueError):
    """A file, or a record of one, cannot be read as its format."""


class FileChangedError(OSError):
    """A file is no longer the one that was indexed."""


def too_large(what: str, limit: int) -> str:
    return f"{what} is larger than the limit of {limit:,} bytes"
