"""Vectors for Numba kernels, which LLVM maps to whatever SIMD the processor has.

Nothing here fuses a multiplication with an addition, so every processor gives the same bytes. Addresses are
plain integers, and are not checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES, TILE = 32, 16
BYTE, WORD = ir.IntType(8), ir.IntType(32)
BYTES, WORDS, FLOATS = (ir.VectorType(element, LANES) for element in (BYTE, WORD, ir.FloatType()))


class Sums(types.Type):  # type: ignore[misc]
    """`LANES` of float32."""


SUMS = Sums("Sums")
register_model(Sums)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))


def _halves(typing: Any) -> Any:
    return SUMS(), lambda *_: ir.Constant(FLOATS, [0.5] * LANES)


def _add(typing: Any, sums: Any, address: Any, weight: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, place, factor = arguments
        values = builder.uitofp(builder.load(builder.inttoptr(place, BYTES.as_pointer()), align=1), FLOATS)
        single = builder.insert_element(ir.Constant(FLOATS, None), factor, WORD(0))
        factors = builder.shuffle_vector(single, single, ir.Constant(WORDS, None))
        return builder.fadd(total, builder.fmul(values, factors))

    return SUMS(SUMS, types.int64, types.float32), generate


def _store(typing: Any, address: Any, sums: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        values, kind = builder.fptosi(arguments[1], WORDS), ir.FunctionType(WORDS, [WORDS, WORDS])
        for name, bound in (("smax", 0), ("smin", 255)):
            clamp = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}i32")
            values = builder.call(clamp, [values, ir.Constant(WORDS, [bound] * LANES)])
        builder.store(builder.trunc(values, BYTES), builder.inttoptr(arguments[0], BYTES.as_pointer()), align=1)

    return types.void(types.int64, SUMS), generate


def _transpose(typing: Any, source: Any, source_stride: Any, target: Any, target_stride: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def lines(address: Any, stride: Any) -> list[Any]:
            places = (builder.add(address, builder.mul(stride, stride.type(line))) for line in range(TILE))
            return [builder.inttoptr(place, ir.VectorType(BYTE, TILE).as_pointer()) for place in places]

        half = TILE // 2
        woven = [lane // 2 + lane % 2 * TILE for lane in range(2 * TILE)]
        masks = [ir.Constant(ir.VectorType(WORD, TILE), each) for each in (woven[:TILE], woven[TILE:])]
        rows = [builder.load(line, align=1) for line in lines(*arguments[:2])]
        for _ in range(half.bit_length()):  # each round turns the bits of a byte's place in the tile by one
            rows = [builder.shuffle_vector(rows[row], rows[row + half], mask) for row in range(half) for mask in masks]
        for row, line in zip(rows, lines(*arguments[2:]), strict=True):
            builder.store(row, line, align=1)

    return types.void(*[types.int64] * 4), generate


halves = intrinsic(_halves)
"""Where a sum starts, so that dropping its fraction rounds it."""
add = intrinsic(_add)
"""`add(sums, address, weight)` gives `sums` plus `weight` times the bytes at `address`."""
store = intrinsic(_store)
"""`store(address, sums)` writes them as bytes, clamped."""
transpose = intrinsic(_transpose)
"""`transpose(source, its stride, target, its stride)` moves a square of `TILE` by `TILE` bytes."""
