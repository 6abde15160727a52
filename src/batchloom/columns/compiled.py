"""What Numba compiles in place of the kernels' three primitives.

Its slice assignment checks and broadcasts at every element, while a loop on unsigned indices vectorises.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

CACHE_LINE, PREFETCHED_LINES = 64, 16


def copy(target: Any, to: Any, source: Any, start: Any, count: Any) -> None:
    to, start = np.uint64(to), np.uint64(start)
    for offset in range(np.uint64(count)):
        target[to + offset] = source[start + offset]


def fill(target: Any, start: Any, stop: Any, value: Any) -> None:
    for place in range(np.uint64(start), np.uint64(stop)):
        target[place] = value


def prefetch(source: Any, start: Any, count: Any) -> None:
    address = np.int64(source.ctypes.data) + start * source.itemsize
    for line in range(min(count * source.itemsize // CACHE_LINE + 1, PREFETCHED_LINES)):
        _prefetch_line(address + line * CACHE_LINE)


def _lower_prefetch(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(function, [builder.inttoptr(arguments[0], pointer), word(0), word(3), word(1)])  # read, keep, data

    return types.void(types.int64), generate


_prefetch_line = intrinsic(_lower_prefetch)
