"""Changes of dtype that never lose a value in silence."""

from typing import Any

import numpy as np

from batchloom.columns.forms import Array


def checked_cast(array: Array, dtype: np.dtype[Any]) -> Array:
    """`array` as `dtype`. Floats may round; an overflow, a dropped fraction or a cut string is an error."""
    if array.dtype == dtype or np.can_cast(array.dtype, dtype):
        return array.astype(dtype, copy=False)
    if array.dtype.kind == "O" and dtype.kind in "fc" and any(item is None for item in array.flat):
        raise ValueError(f"{dtype} cannot hold None")
    if dtype.kind == "M" and array.dtype.kind in "OUST" and any(isinstance(item, str) for item in array.flat):
        return checked_cast(np.array(array.tolist(), "M8"), dtype)  # as precise as the text, so that a cut shows
    source = array.real if array.dtype.kind == "c" and dtype.kind != "c" else array
    try:
        with np.errstate(all="ignore"):
            cast = source.astype(dtype)
    except (OverflowError, TypeError) as error:
        raise ValueError(f"{dtype} cannot hold the value: {error}") from None
    if array.dtype.kind in "US" and dtype.kind not in "US":
        raise ValueError(f"{dtype} cannot hold the text {array.flat[0].item()!r}" if array.size else "")
    if dtype.kind in "fc" and array.dtype.kind != "O":
        lost = np.isinf(cast) & np.isfinite(array)
        if source is not array:
            lost |= array.imag != 0
    elif dtype.kind in "fc":
        lost = np.array([isinstance(item, str | bytes) for item in array.flat], bool).reshape(array.shape)
    else:
        lost = (cast != array) & ~np.isnat(array) if array.dtype.kind in "mM" else cast != array
    if np.any(lost):
        raise ValueError(f"{dtype} cannot hold {array[lost].tolist()[0]!r}")
    return cast


def common_dtype(arrays: list[Array]) -> np.dtype[Any]:
    """The dtype for a mix of arrays: NumPy's choice, unless that would change an integer. Empty ones have no say."""
    dtypes = {array.dtype for array in arrays if array.size} or {arrays[0].dtype}
    if len(dtypes) == 1:
        return dtypes.pop()
    kinds = {dtype.kind for dtype in dtypes}
    if len(kinds) > 1 and not kinds <= set("biufc"):
        return np.dtype(object)
    dtype = np.result_type(*dtypes)
    if dtype.kind in "fc":
        integers = [array for array in arrays if array.size and array.dtype.kind in "iu" and array.itemsize == 8]
        if kinds <= set("biu"):
            return integer_dtype(min(int(a.min()) for a in integers), max(int(a.max()) for a in integers))
    return dtype


def integer_dtype(least: int, most: int) -> np.dtype[Any]:
    """int64 if it holds the range, else uint64, else Python's own integers."""
    for dtype in (np.int64, np.uint64):
        if np.iinfo(dtype).min <= least and most <= np.iinfo(dtype).max:
            return np.dtype(dtype)
    return np.dtype(object)
