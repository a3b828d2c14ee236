"""What numba cannot say in Python, written in LLVM's own language.

numba's cache does not notice a change here: touch kernels.py after one.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic

LANES = 16  # 32-bit words in a register
# A tile's sums take 24 of the 32 registers, and its operands most of the rest.
TILE_ROWS, PANEL = 6, 4 * LANES
SHORT_ROWS = 4  # what 100 or 196 tokens leave for the last tile

_WORD, _FLOAT = ir.IntType(32), ir.FloatType()
_WORDS, _FLOATS = ir.VectorType(_WORD, LANES), ir.VectorType(_FLOAT, LANES)
# Each multiplies the parts of two words, four bytes or two shorts, and adds them to a third word.
_DOTS = {types.uint8: "llvm.x86.avx512.vpdpbusd.512", types.int16: "llvm.x86.avx512.vpdpwssd.512"}


def is_supported() -> bool:
    """By the CPU that numba compiles for, which a user may set to another than this one."""
    settings: Any = config
    chosen = settings.CPU_FEATURES
    features = codegen.get_host_cpu_features() if chosen is None else chosen
    return "+avx512vnni" in features.split(",") and not settings.DISABLE_JIT


def _call(builder: Any, name: str, result: Any, *given: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in given])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), given, **flags)


def _larger(_: Any, a: Any, b: Any) -> Any:
    """Of two float32. Unlike `max` it may ignore NaN, so a loop over it can be vectorised."""

    def write(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return _call(builder, "llvm.maxnum.f32", _FLOAT, *given, fastmath=("nnan", "nsz"))

    return types.float32(types.float32, types.float32), write


def _tile(height: int, registers: int) -> Any:
    """Of `kernels.multiply`: `height` rows from `top`, and these registers' columns from `left`.

    Meanwhile it fetches weights into the cache: from the address `ahead`, `pace` bytes a step.
    """

    def write(context: Any, builder: Any, signature: Any, given: Any) -> None:
        rows, steps, panels, terms, out = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:5], given, strict=False)
        )
        top, left, out_left, ahead, pace = given[5:]
        index, dot = top.type, _DOTS[signature.args[0].dtype]
        places = [(row, at * LANES) for row in range(height) for at in range(registers)]

        def word(array: Any, row: Any, column: Any) -> Any:
            start = builder.mul(row, builder.extract_value(array.strides, 0))
            offset = builder.add(start, builder.mul(column, index(4)))
            return cgutils.pointer_add(builder, array.data, offset, _WORD.as_pointer())

        def load(pointer: Any, kind: Any) -> Any:
            return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=4)

        def spread(value: Any, kind: Any) -> Any:
            first = builder.insert_element(kind(None), value, _WORD(0))
            return builder.shuffle_vector(first, first, _WORDS(None))

        def after(start: Any, count: int) -> Any:
            return builder.add(start, index(count))

        def term(which: int, column: int, kind: Any) -> Any:
            return load(word(terms, index(which), after(left, column)), kind)

        sums = {at: cgutils.alloca_once_value(builder, term(0, at[1], _WORDS)) for at in places}
        panel, within = builder.udiv(left, index(PANEL)), builder.urem(left, index(PANEL))
        with cgutils.for_range(builder, builder.extract_value(panels.shape, 1)) as loop:
            soon = builder.add(ahead, builder.mul(loop.index, pace))
            hints = _WORD(0), _WORD(2), _WORD(1)  # to be read, into the second level, as data
            soon = builder.inttoptr(soon, cgutils.voidptr_t)
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), soon, *hints)
            start = builder.add(builder.mul(loop.index, index(PANEL)), within)
            for row, column in places:
                inputs = spread(load(word(rows, after(top, row), loop.index), _WORD), _WORDS)
                weights = load(word(panels, panel, after(start, column)), _WORDS)
                total = builder.load(sums[row, column])
                builder.store(
                    _call(builder, dot, _WORDS, total, inputs, weights), sums[row, column]
                )

        factors = {at: (term(1, at, _FLOATS), term(2, at, _FLOATS)) for _, at in places}
        for row, column in places:
            step = spread(load(word(steps, after(top, row), index(0)), _FLOAT), _FLOATS)
            total = builder.fmul(builder.sitofp(builder.load(sums[row, column]), _FLOATS), step)
            result = _call(builder, "llvm.fma.v16f32", _FLOATS, total, *factors[column])
            target = word(out, after(top, row), after(out_left, column))
            builder.store(result, builder.bitcast(target, _FLOATS.as_pointer()), align=4)

    def tile(  # type: ignore[no-untyped-def]
        _, rows, steps, panels, terms, out, top, left, out_left, ahead, pace
    ):
        return types.void(rows, steps, panels, terms, out, *[types.intp] * 5), write

    return intrinsic(tile)


larger: Any = intrinsic(_larger)
whole_tile, short_tile = (_tile(height, PANEL // LANES) for height in (TILE_ROWS, SHORT_ROWS))
narrow_tile = _tile(TILE_ROWS, 1)
