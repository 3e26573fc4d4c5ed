"""A numba type for eight floats side by side, so that one update's code steps eight settings.

LLVM will not vectorise across settings by itself, because it cannot prove that the rows which a
sample touches are distinct. Each lane is rounded exactly as a lone float would be. A pack can also
hold eight neighbouring features of a dense row.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INT = ir.IntType(32)
_intrinsic: Any = intrinsic  # its stubs count the typing context, which callers do not pass


class _Pack(types.Type):
    pass


PACK = _Pack("Pack")
register_model(_Pack)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def aligned(array: np.ndarray) -> np.ndarray:
    """A copy in which no pack straddles two cache lines, which is slow."""
    room = np.empty(array.size + LANES)
    copy = room[-room.ctypes.data // 8 % LANES :][: array.size].reshape(array.shape)
    copy[...] = array
    return copy


def _spread(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == PACK:
        return value
    one = builder.insert_element(
        _VECTOR(None), context.cast(builder, value, kind, types.float64), _INT(0)
    )
    return builder.shuffle_vector(one, one, ir.VectorType(_INT, LANES)(None))


def _define(instruction: str, *operators: Callable[..., Any]) -> None:
    @_intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pairs = zip(values, signature.args, strict=True)
            return getattr(builder, instruction)(*(_spread(context, builder, *p) for p in pairs))

        return PACK(left, right), emit

    def choose(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        kinds = (left, right)
        if PACK in kinds and all(k == PACK or isinstance(k, types.Number) for k in kinds):
            return lambda left, right: apply(left, right)

    for function in operators:
        overload(function)(choose)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
_define("fdiv", operator.truediv, operator.itruediv)


@_intrinsic
def _abs(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        fabs = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fabs.v{LANES}f64")
        return builder.call(fabs, values)

    return PACK(PACK), emit


def _whole_power(base, power):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    result = base * 0 + 1
    for _ in range(abs(power)):
        result = result * base
    return result if power >= 0 else 1 / result


# numba needs an overload and its implementation to have one signature, annotations included.
overload(abs)(lambda value: (lambda value: _abs(value)) if value == PACK else None)
overload(operator.neg)(lambda value: (lambda value: -1.0 * value) if value == PACK else None)
overload(operator.pow)(
    lambda base, power: _whole_power if base == PACK and isinstance(power, types.Integer) else None
)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(
        builder.bitcast(data, _VECTOR.as_pointer()) if kind.ndim == 2 else data, [index]
    )


@_intrinsic
def get(_: Any, array: Any, index: Any) -> Any:
    """array[index]: a float of a vector, or a pack of a contiguous [n, LANES] array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=8)

    return (PACK if array.ndim == 2 else types.float64)(array, types.intp), emit


@_intrinsic
def put(_: Any, array: Any, index: Any, value: Any) -> Any:
    """array[index] = value, for the arrays that `get` reads."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=8)

    return types.void(array, types.intp, PACK if array.ndim == 2 else types.float64), emit


def _span_at(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [index])
    return builder.bitcast(
        first, ir.VectorType(context.get_data_type(kind.dtype), LANES).as_pointer()
    )


@_intrinsic
def get_span(_: Any, vector: Any, index: Any) -> Any:
    """vector[index : index + LANES] as a pack, from either width of float."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fpext(
            builder.load(_span_at(context, builder, vector, *values), align=4), _VECTOR
        )

    return PACK(vector, types.intp), emit


@_intrinsic
def put_span(_: Any, vector: Any, index: Any, value: Any) -> Any:
    """vector[index : index + LANES] = value, for float64."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _span_at(context, builder, vector, *values[:2]), align=8)

    return types.void(vector, types.intp, PACK), emit


@_intrinsic
def pick(_: Any, which: Any, a: Any, b: Any, c: Any) -> Any:
    """(a, b, c)[which], for a float or for each lane of a pack."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if which == PACK:
            values = [
                _spread(context, builder, *p) for p in zip(values, signature.args, strict=True)
            ]
        index, chosen, *others = values
        for place, other in enumerate(others, start=1):
            here = builder.fcmp_ordered("==", index, index.type(float(place)))
            chosen = builder.select(here, other, chosen)
        return chosen

    return which(which, a, b, c), emit


@_intrinsic
def zero(_: Any) -> Any:
    return PACK(), lambda *_: _VECTOR(None)


@_intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of a pack's lanes, by halves."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (pack,) = values
        for half in (4, 2, 1):
            swap = ir.VectorType(_INT, LANES)([lane ^ half for lane in range(LANES)])
            pack = builder.fadd(pack, builder.shuffle_vector(pack, pack, swap))
        return builder.extract_element(pack, _INT(0))

    return types.float64(PACK), emit


@_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading the cache line that holds a contiguous array's entry of this flat index."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        line = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [line.type, _INT, _INT, _INT])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [line, _INT(0), _INT(3), _INT(1)])  # to read, keep close, data

    return types.void(array, types.intp), emit
