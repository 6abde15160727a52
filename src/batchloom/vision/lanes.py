"""Short vectors of float32 for Numba kernels, which LLVM maps to whatever SIMD the processor has.

No compiler vectorises a filter along a row of interleaved channels unaided. Nothing here fuses a multiplication
with an addition, so every processor gives the same bytes. Addresses are plain integers, and are not checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

BYTE, WORD, FLOAT = ir.IntType(8), ir.IntType(32), ir.FloatType()


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, count: int) -> None:
        super().__init__(f"Lanes({count})")
        self.count = count


def _model(manager: Any, kind: Lanes) -> Any:
    return models.PrimitiveModel(manager, kind, ir.VectorType(FLOAT, kind.count))


def _pointer(builder: Any, address: Any, element: Any, count: int) -> Any:
    return builder.inttoptr(address, ir.VectorType(element, count).as_pointer())


def _zeros(typing: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.Constant(ir.VectorType(FLOAT, count.literal_value), None)

    return Lanes(count.literal_value)(count), generate


def _adding(element: Any) -> Any:
    def add(typing: Any, total: Lanes, address: Any, weight: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            sums, place, factor = arguments
            values = builder.load(_pointer(builder, place, element, total.count), align=1)
            values = values if element is FLOAT else builder.uitofp(values, sums.type)
            single = builder.insert_element(ir.Constant(sums.type, None), factor, WORD(0))
            factors = builder.shuffle_vector(single, single, ir.Constant(ir.VectorType(WORD, total.count), None))
            return builder.fadd(sums, builder.fmul(values, factors))

        return total(total, types.int64, types.float32), generate

    return intrinsic(add)


def _storing(element: Any) -> Any:
    def store(typing: Any, address: Any, total: Lanes) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            place, values = arguments
            values = values if element is FLOAT else _as_bytes(builder, values, total.count)
            builder.store(values, _pointer(builder, place, element, total.count), align=1)

        return types.void(types.int64, total), generate

    return intrinsic(store)


def _as_bytes(builder: Any, values: Any, count: int) -> Any:
    words = ir.VectorType(WORD, count)
    values = builder.fptosi(builder.fadd(values, ir.Constant(values.type, [0.5] * count)), words)
    for name, bound in (("smax", 0), ("smin", 255)):
        kind = ir.FunctionType(words, [words, words])
        clamp = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{count}i32")
        values = builder.call(clamp, [values, ir.Constant(words, [bound] * count)])
    return builder.trunc(values, ir.VectorType(BYTE, count))


register_model(Lanes)(_model)
zeros = intrinsic(prefer_literal=True)(_zeros)
"""`zeros(count)`, for a constant count."""
add_bytes, add_floats = _adding(BYTE), _adding(FLOAT)
"""`add_bytes(total, address, weight)` gives `total` plus `weight` times the values at `address`."""
store_bytes, store_floats = _storing(BYTE), _storing(FLOAT)
"""`store_bytes(address, total)` rounds and clamps."""
