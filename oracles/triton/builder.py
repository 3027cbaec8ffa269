"""Triton's operations on values, for many programs at once.

Triton's semantic layer calls these methods where the compiler's builder would emit IR. The types,
and the operations that numpy has as they are, come from the builder of Triton's own interpreter.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opwitness.model.dtypes import Array
from opwitness.oracles.triton import arithmetic, libdevice
from opwitness.oracles.triton.arithmetic import Binary, unsigned
from opwitness.oracles.triton.errors import Obstacle
from opwitness.oracles.triton.internals import MODULE_MAP, InterpreterBuilder, unwrapped
from opwitness.oracles.triton.programs import Programs
from opwitness.oracles.triton.values import (
    DTYPES,
    Pointee,
    Value,
    bits_of,
    in_step,
    numpy_dtype,
    source_of,
)

# The builder's methods that are not interpreted, each with what a user knows it as.
UNSUPPORTED = {
    "create_descriptor_gather": "a descriptor's gather",
    "create_descriptor_scatter": "a descriptor's scatter",
    "create_dot_scaled": "tl.dot_scaled",
    "create_inline_asm": "inline assembly",
}


def _binary(operation: Binary) -> Callable[[Any, Value, Value], Value]:
    return lambda self, left, right: self.binary_op(left, right, operation)


def _constant(name: str) -> Callable[[Any, float], Value]:
    dtype = DTYPES[name]
    if dtype.kind == "i":  # One that is too large loses its upper bits.
        return lambda _, number: Value(np.array([number]).astype(dtype))
    if name == "bf16":  # The compiler goes by way of a text with six decimals, so 1e-7 is 0.
        return lambda _, number: Value(np.array([float(f"{np.float32(number):f}")], dtype))
    first = np.float32 if name == "fp16" else dtype
    return lambda _, number: Value(np.array([number], first).astype(dtype, copy=False))


def _refusing(feature: str) -> Callable[..., None]:
    def refuse(*_: object) -> None:
        raise Obstacle(feature)

    return refuse


def _shape(sizes: Sequence[Any]) -> tuple[int, ...]:
    return tuple([unwrapped(each) for each in sizes])


class ValueBuilder(InterpreterBuilder):  # type: ignore[misc]
    def __init__(self, programs: Programs, options: Any, functions: dict[str, Any]) -> None:
        self.programs = programs
        self.options, self.codegen_fns, self.module_map = options, functions, MODULE_MAP

    def get_null_value(self, type_: Any) -> Value:
        return Value(np.zeros(1, numpy_dtype(type_)))

    def get_all_ones_value(self, type_: Any) -> Value:
        return Value(np.full(1, -1).astype(numpy_dtype(type_)))

    def create_get_program_id(self, axis: int) -> Value:
        return Value(self.programs.ids(axis))

    def create_get_num_programs(self, axis: int) -> Value:
        return Value(np.array([self.programs.grid[axis]], np.int32))

    # Elementwise operations. The semantic layer has given the operands one shape and dtype.

    def binary_op(self, left: Value, right: Value, operation: Binary) -> Value:
        return Value(operation(left.data, right.data), left.shape, left.source | right.source)

    def unary_op(self, value: Value, operation: Callable[[Array], Array]) -> Value:
        return value.holding(operation(value.data))

    create_add = _binary(arithmetic.wrapping(np.add))
    create_sub = _binary(arithmetic.wrapping(np.subtract))
    create_sdiv = _binary(arithmetic.quotient)
    create_udiv = _binary(unsigned(np.floor_divide))
    create_urem = _binary(unsigned(np.remainder))
    create_ashr = _binary(np.right_shift)
    create_lshr = _binary(unsigned(np.right_shift))
    create_umulhi = _binary(unsigned(arithmetic.high_product))
    create_minui = _binary(unsigned(np.minimum))
    create_maxui = _binary(unsigned(np.maximum))
    create_minnumf = _binary(arithmetic.min_number)
    create_maxnumf = _binary(arithmetic.max_number)
    create_minimumf = _binary(arithmetic.minimum)
    create_maximumf = _binary(arithmetic.maximum)
    create_icmpULT = _binary(unsigned(np.less))
    create_icmpULE = _binary(unsigned(np.less_equal))
    create_icmpUGT = _binary(unsigned(np.greater))
    create_icmpUGE = _binary(unsigned(np.greater_equal))

    def create_fabs(self, value: Value) -> Value:
        return value.holding(np.abs(value.data))

    def create_erf(self, value: Value) -> Value:
        return value.holding(libdevice.call("erf", [value.data], value.data.dtype))

    def create_rsqrt(self, value: Value) -> Value:
        return value.holding(libdevice.call("rsqrt", [value.data], value.data.dtype))

    def create_fma(self, left: Value, right: Value, addend: Value) -> Value:
        data = arithmetic.fused_multiply_add(left.data, right.data, addend.data)
        return Value(data, addend.shape, source_of(left, right, addend))

    def create_clampf(self, value: Value, least: Value, most: Value, on_nan: Any) -> Value:
        if on_nan.name == "ALL":
            data = arithmetic.minimum(arithmetic.maximum(value.data, least.data), most.data)
        else:
            data = arithmetic.min_number(arithmetic.max_number(value.data, least.data), most.data)
        return Value(data, value.shape, source_of(value, least, most))

    def create_select(self, condition: Value, left: Value, right: Value) -> Value:
        data = np.where(condition.data, left.data, right.data)
        return Value(data, left.shape, source_of(condition, left, right), _common(left, right))

    def create_extern_elementwise(
        self, _name: str, _path: str, symbol: str, operands: list[Value], type_: Any, _pure: bool
    ) -> Value:
        arrays = np.broadcast_arrays(*[each.data for each in operands])
        data = libdevice.call(symbol, arrays, numpy_dtype(type_.scalar))
        return Value(data, operands[0].shape, source_of(*operands))

    # Casts.

    def create_int_cast(self, value: Value, type_: Any, is_signed: bool) -> Value:
        data = value.data if is_signed else bits_of(value.data)
        if data.dtype == np.bool_:  # Its one bit is its sign.
            data = -data.astype(np.int8)
        return value.holding(data.astype(numpy_dtype(type_.scalar)))

    def create_si_to_fp(self, value: Value, type_: Any) -> Value:
        return value.holding(value.data.astype(numpy_dtype(type_.scalar)))

    def create_ui_to_fp(self, value: Value, type_: Any) -> Value:
        return value.holding(bits_of(value.data).astype(numpy_dtype(type_.scalar)))

    def create_fp_to_si(self, value: Value, type_: Any, is_signed: bool = True) -> Value:
        dtype = numpy_dtype(type_.scalar)
        return value.holding(arithmetic.to_integer(value.data, dtype, is_signed=is_signed))

    def create_fp_to_ui(self, value: Value, type_: Any) -> Value:
        return self.create_fp_to_si(value, type_, is_signed=False)

    def create_fp_to_fp(self, value: Value, type_: Any, mode: Any = None) -> Value:
        rounding = "z" if mode is not None and mode.name == "RTZ" else "n"
        return value.holding(arithmetic.to_float(value.data, numpy_dtype(type_.scalar), rounding))

    create_fp_ext = create_fp_trunc = create_fp_to_fp

    def create_bitcast(self, value: Value, type_: Any) -> Value:
        """A pointer keeps its argument. One that is made of an integer has none."""
        data, pointee = value.data.view(numpy_dtype(type_.scalar)), None
        if type_.scalar.is_ptr():
            argument = value.pointee and value.pointee.argument
            pointee = Pointee(numpy_dtype(type_.scalar.element_ty), argument)
        return Value(data, value.shape, value.source, pointee)

    create_int_to_ptr = create_ptr_to_int = create_bitcast

    def create_addptr(self, pointer: Value, offset: Value) -> Value:
        assert pointer.pointee
        data = pointer.data + offset.data * np.int64(pointer.pointee.dtype.itemsize)
        return Value(data, pointer.shape, pointer.source | offset.source, pointer.pointee)

    # Blocks.

    def create_make_range(self, _type: Any, start: int, stop: int) -> Value:
        self.programs.note_block(stop - start)
        return Value(np.arange(start, stop, dtype=np.int32)[None], (stop - start,))

    def create_splat(self, type_: Any, value: Value) -> Value:
        shape = _shape(type_.shape)
        self.programs.make_room(math.prod(shape))
        return value.holding(value.data.reshape(-1, *[1] * len(shape)), shape)

    def create_unsplat(self, value: Value) -> Value:
        return value.holding(value.data.reshape(-1), ())

    def create_broadcast(self, value: Value, sizes: Sequence[Any]) -> Value:
        self.programs.make_room(math.prod(shape := _shape(sizes)))
        return value.holding(value.data, shape)

    def create_expand_dims(self, value: Value, axis: int) -> Value:
        shape = (*value.shape[:axis], 1, *value.shape[axis:])
        return value.holding(value.data[(slice(None),) * (axis + 1) + (None,)], shape)

    def create_reshape(self, value: Value, sizes: Sequence[Any], _may_reorder: bool) -> Value:
        return value.holding(value.whole().reshape(-1, *(shape := _shape(sizes))), shape)

    def create_trans(self, value: Value, order: Sequence[int]) -> Value:
        data = value.data.transpose(0, *[axis + 1 for axis in order])
        return value.holding(data, tuple([value.shape[axis] for axis in order]))

    def create_cat(self, left: Value, right: Value) -> Value:
        data = np.concatenate(in_step([left, right]), axis=1)
        return Value(data, data.shape[1:], source_of(left, right), _common(left, right))

    def create_join(self, left: Value, right: Value) -> Value:
        data = np.stack(in_step([left, right]), axis=-1)
        return Value(data, data.shape[1:], source_of(left, right), _common(left, right))

    def create_split(self, value: Value) -> tuple[Value, Value]:
        data, shape = value.whole(), value.shape[:-1]
        return value.holding(data[..., 0], shape), value.holding(data[..., 1], shape)

    def create_gather(self, value: Value, indices: Value, axis: int) -> Value:
        data, positions = in_step([value, indices])
        positions = bits_of(positions).astype(np.int64) % value.shape[axis]
        taken = np.take_along_axis(data, positions, axis + 1)
        return Value(taken, indices.shape, source_of(value, indices), value.pointee)

    def create_histogram(self, value: Value, bins: int, mask: Value | None) -> Value:
        """Compiled code has a bin for each thread of a warp at least, and reads only low bits."""
        data, *masks = in_step([value, mask] if mask else [value])
        data = data % max(bins, self.options.warp_size)
        is_counted = np.logical_and.reduce([data < bins, *masks])
        cells = (data + bins * np.arange(len(data))[:, None])[is_counted]
        counts = np.bincount(cells, minlength=len(data) * bins).astype(np.int32)
        return value.holding(counts.reshape(-1, bins), (bins,))

    def create_dot(self, left: Value, right: Value, addend: Value, precision: Any, _: int) -> Value:
        factors = left.whole(), right.whole()
        is_tf32 = precision.name == "TF32" and left.data.dtype == np.float32
        if is_tf32 and self.programs.call.rounds_to_tf32():
            factors = arithmetic.to_tf32(factors[0]), arithmetic.to_tf32(factors[1])
        data = arithmetic.matrix_product(*factors, addend.data)
        return Value(data, addend.shape, source_of(left, right, addend))

    # Statements.

    def create_assert(self, condition: Value, message: str) -> None:
        if not condition.data.all():
            raise self.programs.fault("rejected", f"a device-side assertion failed: {message}")

    def create_assume(self, condition: Value) -> None:
        """A false assumption may or may not harm compiled code, so it proves nothing."""

    def create_print(self, *_: object) -> None:
        """Nothing is printed, since programs may be run again."""


def _common(left: Value, right: Value) -> Pointee | None:
    """The pointee of a block that mixes two."""
    if left.pointee is None or left.pointee == right.pointee:
        return left.pointee
    return Pointee(left.pointee.dtype, None)


for _name in DTYPES:
    setattr(ValueBuilder, f"get_{_name}", _constant(_name))
for _name, _feature in UNSUPPORTED.items():
    setattr(ValueBuilder, _name, _refusing(_feature))
