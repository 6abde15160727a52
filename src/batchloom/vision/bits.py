"""Streams of bits for Numba kernels, most significant first. Every buffer needs `SLACK` spare bytes at its end."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from batchloom.columns.forms import Array
from batchloom.vision.compiling import at, part

SLACK = 16
LONG = ir.IntType(64)


def _word_at(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), LONG.as_pointer())


def _load(typing: Any, data: Any, place: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bswap(builder.load(_word_at(context, builder, signature, arguments), align=1))

    return types.uint64(data, types.int64), generate


def _store(typing: Any, data: Any, place: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(builder.bswap(arguments[2]), _word_at(context, builder, signature, arguments), align=1)

    return types.void(data, types.int64, types.uint64), generate


load, store = intrinsic(_load), intrinsic(_store)
"""`load(data, place)` and `store(data, place, word)` move the eight bytes from `place` on."""


@part
def peek(data: Array, bit: int) -> Any:
    """A word that starts with at least 57 bits from `bit` on."""
    return load(data, bit >> 3) << at(bit & 7)


@part
def leading(word: Any, count: int) -> Any:
    """Its first 1 to 63 bits, as a number."""
    return np.int64(word >> at(64 - count))


@part
def put(out: Array, bit: int, value: int, count: int) -> int:
    """Writes the last 1 to 56 bits of `value` at `bit`, and gives their end. What follows is overwritten."""
    kept = at(out[at(bit >> 3)] & 0xFF00 >> (bit & 7)) << at(56)
    store(out, bit >> 3, kept | at(value) << at(64 - count) >> at(bit & 7))
    return bit + count


@part
def copy(data: Array, start: int, stop: int, out: Array, bit: int) -> int:
    """Writes the bits from `start` to `stop` at `bit`, and gives their end."""
    head = 8 - (bit & 7)
    put(out, bit, leading(peek(data, start), head), head)
    for done in range(head, stop - start, 56):
        store(out, bit + done >> 3, peek(data, start + done))
    return bit + stop - start
