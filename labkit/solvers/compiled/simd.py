"""A numba type for a SIMD vector of eight floats, so that one update's code steps eight runs.

LLVM will not vectorise across runs by itself, because it cannot prove that the rows which a sample
touches are distinct. Each lane of a vector is rounded exactly as a single float would be. A vector
can also hold eight neighbouring features of a dense row.

Each intrinsic below returns its numba signature, and a function that emits its LLVM instructions.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    overload,
    register_model,
    type_callable,
)

LANES = 8
_LLVM_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_LLVM_INT = ir.IntType(32)
_intrinsic: Any = intrinsic  # its stubs count the typing context, which callers do not pass


class _Vector(types.Type):
    pass


VECTOR = _Vector("Vector")
register_model(_Vector)(lambda manager, type_: models.PrimitiveModel(manager, type_, _LLVM_VECTOR))


def aligned(array: np.ndarray) -> np.ndarray:
    """Return a copy in which no vector lies across two cache lines, which would be slow."""
    buffer = np.empty(array.size + LANES)
    offset = -buffer.ctypes.data // buffer.itemsize % LANES
    copy = buffer[offset : offset + array.size].reshape(array.shape)
    copy[...] = array
    return copy


def _broadcast(context: Any, builder: Any, value: Any, type_: Any) -> Any:
    if type_ == VECTOR:
        return value
    one = builder.insert_element(
        _LLVM_VECTOR(None), context.cast(builder, value, type_, types.float64), _LLVM_INT(0)
    )
    return builder.shuffle_vector(one, one, ir.VectorType(_LLVM_INT, LANES)(None))


def _define(instruction: str, *operators: Callable[..., Any]) -> None:
    """Make Python's operators emit this instruction when either operand is a vector."""

    def result_type(_context: Any) -> Any:
        def typer(left: Any, right: Any) -> Any:
            are_numbers = all(k == VECTOR or isinstance(k, types.Number) for k in (left, right))
            return VECTOR if are_numbers and VECTOR in (left, right) else None

        return typer

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return getattr(builder, instruction)(*(_broadcast(context, builder, *p) for p in pairs))

    for function in operators:
        type_callable(function)(result_type)
        for operands in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
            lower_builtin(function, *operands)(emit)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
_define("fdiv", operator.truediv, operator.itruediv)


@_intrinsic
def _abs(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        type_ = ir.FunctionType(_LLVM_VECTOR, [_LLVM_VECTOR])
        fabs = cgutils.get_or_insert_function(builder.module, type_, f"llvm.fabs.v{LANES}f64")
        return builder.call(fabs, values)

    return VECTOR(VECTOR), emit


def _whole_power(base, power):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    result = base * 0 + 1
    for _ in range(abs(power)):
        result = result * base
    return result if power >= 0 else 1 / result


# numba needs an overload and its implementation to have one signature, annotations included.
overload(abs)(lambda value: (lambda value: _abs(value)) if value == VECTOR else None)
overload(operator.neg)(lambda value: (lambda value: -1.0 * value) if value == VECTOR else None)
overload(operator.pow)(
    lambda base, power: (
        _whole_power if base == VECTOR and isinstance(power, types.Integer) else None
    )
)


def _address(context: Any, builder: Any, type_: Any, array: Any, index: Any) -> Any:
    data = context.make_array(type_)(context, builder, array).data
    return builder.gep(
        builder.bitcast(data, _LLVM_VECTOR.as_pointer()) if type_.ndim == 2 else data, [index]
    )


@_intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Return array[index]: a float of a 1-D array, or a vector of a contiguous [n, LANES] one."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=8)

    return (VECTOR if array.ndim == 2 else types.float64)(array, types.intp), emit


@_intrinsic(prefer_literal=True)
def load_tuple(_: Any, array: Any, index: Any, count: Any) -> Any:
    """Return what `load` gives at `count` indices, from `index` on. `count` is a constant."""
    result = types.UniTuple(VECTOR if array.ndim == 2 else types.float64, count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array_value, first, _ = values
        items = []
        for offset in range(result.count):
            position = builder.add(first, first.type(offset))
            address = _address(context, builder, array, array_value, position)
            items.append(builder.load(address, align=8))
        return context.make_tuple(builder, result, items)

    return result(array, types.intp, count), emit


@_intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Set array[index] = value, for the arrays that `load` reads."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=8)

    return types.void(array, types.intp, VECTOR if array.ndim == 2 else types.float64), emit


def _slice_address(context: Any, builder: Any, type_: Any, array: Any, index: Any) -> Any:
    first = builder.gep(context.make_array(type_)(context, builder, array).data, [index])
    return builder.bitcast(
        first, ir.VectorType(context.get_data_type(type_.dtype), LANES).as_pointer()
    )


@_intrinsic
def load_slice(_: Any, array: Any, index: Any) -> Any:
    """Return array[index : index + LANES] as a vector, from float32 or float64."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fpext(
            builder.load(_slice_address(context, builder, array, *values), align=4), _LLVM_VECTOR
        )

    return VECTOR(array, types.intp), emit


@_intrinsic
def store_slice(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Set array[index : index + LANES] = value, for float64."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _slice_address(context, builder, array, *values[:2]), align=8)

    return types.void(array, types.intp, VECTOR), emit


@_intrinsic
def select(_: Any, index: Any, a: Any, b: Any, c: Any) -> Any:
    """Return (a, b, c)[index], for a float or for each lane of a vector."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if index == VECTOR:
            values = [
                _broadcast(context, builder, *p) for p in zip(values, signature.args, strict=True)
            ]
        index_value, chosen, *others = values
        for place, other in enumerate(others, start=1):
            is_chosen = builder.fcmp_ordered("==", index_value, index_value.type(float(place)))
            chosen = builder.select(is_chosen, other, chosen)
        return chosen

    return index(index, a, b, c), emit


@_intrinsic
def zeros(_: Any) -> Any:
    return VECTOR(), lambda *_: _LLVM_VECTOR(None)


@_intrinsic
def sum_lanes(_: Any, value: Any) -> Any:
    """Return the sum of a vector's lanes, by adding its halves again and again."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (vector,) = values
        for half in (4, 2, 1):
            swap = ir.VectorType(_LLVM_INT, LANES)([lane ^ half for lane in range(LANES)])
            vector = builder.fadd(vector, builder.shuffle_vector(vector, vector, swap))
        return builder.extract_element(vector, _LLVM_INT(0))

    return types.float64(VECTOR), emit


@_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading the cache line that holds a contiguous array's entry of this flat index."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        line = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        type_ = ir.FunctionType(ir.VoidType(), [line.type, _LLVM_INT, _LLVM_INT, _LLVM_INT])
        hint = cgutils.get_or_insert_function(builder.module, type_, "llvm.prefetch.p0")
        builder.call(
            hint, [line, _LLVM_INT(0), _LLVM_INT(3), _LLVM_INT(1)]
        )  # to read, keep close, data

    return types.void(array, types.intp), emit
