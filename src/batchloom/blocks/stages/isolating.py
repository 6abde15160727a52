"""Finding the rows at fault when code that takes many at once fails."""

from collections.abc import Callable

from batchloom.blocks.origins import Origins
from batchloom.columns.column import Column, Objects, slices
from batchloom.columns.joining import concatenate


def isolated(make: Callable[[slice], Column], rows: slice, origins: Origins, stage: str, apart: bool = False) -> Column:
    """`make(rows)`, halving the rows if that fails until the failures are single ones.

    A fault that shows in neither half is that of every row, unless the rows may be made `apart`.
    """
    try:
        return make(rows)
    except Exception as caught:
        error = caught
    if (count := rows.stop - rows.start) > 1:
        halves = slices([rows.start, rows.start + count // 2, rows.stop])
        result = concatenate([isolated(make, half, origins, stage, apart) for half in halves])
        if apart or result.failures():
            return result
        error.add_note(f"The call failed on {count} rows together, though not on either half of them.")
    return Objects([origins.failure(row, error, stage) for row in range(rows.start, rows.stop)])
