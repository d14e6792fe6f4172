"""Explicit SIMD for Numba: a value type that holds several numbers and works on all at once.

LLVM will not vectorise a split search by itself, because the lanes are columns, not iterations.
These are its generic vectors, which it maps to whatever the processor has. Operators work lane by
lane, a scalar operand is cast to the lanes' type, and comparisons give masks. Arithmetic is
strict IEEE, and integers wrap. Offsets count elements of a flattened array and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

# As many float32 as one register holds. No result depends on it.
LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8
HALF = 8
BAND = LANES // 2  # rows of HALF float64 that fill eight registers

Vector = Any  # a value of type `Lanes`, in annotations
_INT32 = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, element: types.Type, count: int = LANES) -> None:
        self.element, self.count = element, count
        super().__init__(f"Lanes({element}, {count})")

    def of(self, element: types.Type) -> "Lanes":
        return Lanes(element, self.count)

    @property
    def kind(self) -> int:
        """0 for floats, 1 for signed integers, 2 for unsigned ones and masks."""
        if isinstance(self.element, types.Float):
            return 0
        return 1 if getattr(self.element, "signed", False) else 2


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.element).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


class _Emitter:
    """Writes LLVM instructions for one call. `result` and `types` are the call's Numba types."""

    def __init__(self, context: Any, builder: ir.IRBuilder, signature: Any) -> None:
        self.context, self.builder = context, builder
        self.result, self.types = signature.return_type, signature.args

    def shuffle(self, vector: Any, order: Any) -> Any:
        order = list(order)
        indices = ir.Constant(ir.VectorType(_INT32, len(order)), order)
        return self.builder.shuffle_vector(vector, vector, indices)

    def broadcast(self, value: Any, given: types.Type, lanes: Lanes) -> Any:
        if isinstance(given, Lanes):
            return value
        value = self.context.cast(self.builder, value, given, lanes.element)
        blank = ir.Constant(ir.VectorType(value.type, 1), None)
        single = self.builder.insert_element(blank, value, _INT32(0))
        return self.shuffle(single, [0] * lanes.count)

    def address(self, array: Any, offset: Any, pointee: Any = None) -> Any:
        """The address of an element of the call's first argument."""
        data = self.context.make_array(self.types[0])(self.context, self.builder, array).data
        pointer = self.builder.gep(data, [offset])
        return self.builder.bitcast(pointer, pointee.as_pointer()) if pointee else pointer

    def call(self, name: str, returns: Any, *arguments: Any) -> Any:
        overload = arguments[0].type
        if isinstance(overload, ir.VectorType):
            name += f".v{overload.count}{overload.element.intrinsic_name}"
        kind = ir.FunctionType(returns, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}")
        return self.builder.call(function, arguments)

    @property
    def returns(self) -> Any:
        return self.context.get_value_type(self.result)


def _primitive(typer: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function for compiled code from its signature, by `typer`, and its instructions."""

    def define(emit: Callable[..., Any], name: Any = None) -> Any:
        name = name or emit
        type_callable(name)(lambda context: typer)
        operands = [types.Any] * typer.__code__.co_argcount

        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return emit(_Emitter(context, builder, signature), *arguments)

        if name is emit:
            lower_builtin(name, *operands)(lower)
        else:  # an operator, which other types keep for themselves
            lower_builtin(name, Lanes, types.Any)(lower)
            lower_builtin(name, types.Number, Lanes)(lower)
        return name

    return define


def _operator(names: list[Any], instructions: Any, compares: bool = False) -> None:
    """`instructions` has IRBuilder's method for each `Lanes.kind`, or is a comparison's sign."""

    def typer(left: Any, right: Any) -> Lanes | None:
        lanes = {side for side in (left, right) if isinstance(side, Lanes)}
        if len(lanes) != 1:
            return None
        return lanes.pop().of(types.boolean) if compares else lanes.pop()

    def emit(out: _Emitter, *operands: Any) -> Any:
        lanes = next(given for given in out.types if isinstance(given, Lanes))
        sides = [out.broadcast(*pair, lanes) for pair in zip(operands, out.types, strict=True)]
        if compares:
            method = ("fcmp_ordered", "icmp_signed", "icmp_unsigned")[lanes.kind]
            return getattr(out.builder, method)(instructions, *sides)
        return getattr(out.builder, instructions[lanes.kind])(*sides)

    for name in names:
        _primitive(typer)(emit, name)


for _name, _instructions in {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "truediv": ("fdiv",),
    "and": (None, "and_", "and_"),
    "or": (None, "or_", "or_"),
    "xor": (None, "xor", "xor"),
    "lshift": (None, "shl", "shl"),
    "rshift": (None, "ashr", "lshr"),
}.items():
    _operator([getattr(operator, f"__{prefix}{_name}__") for prefix in ("", "i")], _instructions)
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _operator([getattr(operator, _name)], _sign, compares=True)


@_primitive(lambda dtype, value: Lanes(dtype.instance_type))
def splat(out: _Emitter, dtype: Any, value: Any) -> Any:
    """`value` in each of LANES lanes."""
    return out.broadcast(value, out.types[1], out.result)


@_primitive(lambda lanes: lanes)
def zeros_like(out: _Emitter, lanes: Any) -> Any:
    return ir.Constant(out.returns, None)


@_primitive(lambda: Lanes(types.int32))
def lane_numbers(out: _Emitter) -> Any:
    return ir.Constant(out.returns, list(range(LANES)))


@_primitive(lambda lanes, index: lanes.element)
def lane(out: _Emitter, lanes: Any, index: Any) -> Any:
    return out.builder.extract_element(lanes, index)


@_primitive(lambda lanes, dtype: lanes.of(dtype.instance_type))
def convert(out: _Emitter, lanes: Any, dtype: Any) -> Any:
    """Cast each lane as C would."""
    source, target = out.types[0], out.result
    growth = target.element.bitwidth - source.element.bitwidth
    if (source.kind == 0) != (target.kind == 0):
        method = ("fptosi", "sitofp", "uitofp")[source.kind]
    elif growth == 0:
        return lanes
    elif growth > 0:
        method = ("fpext", "sext", "zext")[source.kind]
    else:
        method = "fptrunc" if source.kind == 0 else "trunc"
    return getattr(out.builder, method)(lanes, out.returns)


@_primitive(lambda lanes, dtype: lanes.of(dtype.instance_type))
def reinterpret(out: _Emitter, lanes: Any, dtype: Any) -> Any:
    """The same bits, as another type of the same width."""
    return out.builder.bitcast(lanes, out.returns)


@_primitive(lambda mask, yes, no: yes if isinstance(yes, Lanes) else no)
def select(out: _Emitter, mask: Any, yes: Any, no: Any) -> Any:
    yes = out.broadcast(yes, out.types[1], out.result)
    no = out.broadcast(no, out.types[2], out.result)
    return out.builder.select(mask, yes, no)


@_primitive(lambda mask: types.int64)
def bits(out: _Emitter, mask: Any) -> Any:
    """The mask as an integer, with lane 0 in its lowest bit."""
    return out.builder.zext(out.builder.bitcast(mask, ir.IntType(mask.type.count)), out.returns)


@_primitive(lambda lanes: lanes.of(types.uint32))
def lowest_bits(out: _Emitter, lanes: Any) -> Any:
    """The lower 32 bits of each float64."""
    words = out.builder.bitcast(lanes, ir.VectorType(ir.IntType(64), lanes.type.count))
    return out.builder.trunc(words, out.returns)


@_primitive(lambda word: word)
def count_ones(out: _Emitter, word: Any) -> Any:
    return out.builder.ctpop(word)


@_primitive(lambda word: word)
def lowest_one(out: _Emitter, word: Any) -> Any:
    """The position of an integer's lowest set bit."""
    return out.builder.cttz(word, cgutils.false_bit)


@_primitive(lambda lanes: lanes)
def rint(out: _Emitter, lanes: Any) -> Any:
    return out.call("rint", out.returns, lanes)


def _fold(out: _Emitter, lanes: Any, combine: Callable[[Any, Any], Any]) -> Any:
    while (half := lanes.type.count // 2) > 0:
        lanes = combine(out.shuffle(lanes, range(half)), out.shuffle(lanes, range(half, 2 * half)))
    return out.builder.extract_element(lanes, _INT32(0))


def _extreme(out: _Emitter, sign: str, left: Any, right: Any) -> Any:
    method = ("fcmp_ordered", "icmp_signed", "icmp_unsigned")[out.types[0].kind]
    return out.builder.select(getattr(out.builder, method)(sign, left, right), left, right)


@_primitive(lambda lanes, other: lanes)
def minimum(out: _Emitter, lanes: Any, other: Any) -> Any:
    return _extreme(out, "<", lanes, out.broadcast(other, out.types[1], out.result))


@_primitive(lambda lanes, other: lanes)
def maximum(out: _Emitter, lanes: Any, other: Any) -> Any:
    return _extreme(out, ">", lanes, out.broadcast(other, out.types[1], out.result))


@_primitive(lambda lanes: lanes.element)
def smallest(out: _Emitter, lanes: Any) -> Any:
    return _fold(out, lanes, lambda left, right: _extreme(out, "<", left, right))


@_primitive(lambda lanes: lanes.element)
def largest(out: _Emitter, lanes: Any) -> Any:
    return _fold(out, lanes, lambda left, right: _extreme(out, ">", left, right))


@_primitive(lambda lanes: lanes.element)
def total(out: _Emitter, lanes: Any) -> Any:
    return _fold(out, lanes, out.builder.fadd if out.types[0].kind == 0 else out.builder.add)


@_primitive(lambda lanes: lanes.element)
def union(out: _Emitter, lanes: Any) -> Any:
    """The bits that any lane has."""
    return _fold(out, lanes, out.builder.or_)


@_primitive(lambda block, left, right: block)
def add_outer(out: _Emitter, block: Any, left: Any, right: Any) -> Any:
    """``block[i, j] + left[i] * right[j]``, for a row-major block of rows of HALF lanes."""
    cells = range(out.result.count)
    rows = out.shuffle(left, (cell // HALF for cell in cells))
    columns = out.shuffle(right, (cell % HALF for cell in cells))
    return out.call("fmuladd", out.returns, rows, columns, block)


@_primitive(lambda block: block)
def transposed(out: _Emitter, block: Any) -> Any:
    return out.shuffle(block, (cell % HALF * HALF + cell // HALF for cell in range(HALF * HALF)))


def _loader(count: int) -> Any:
    @_primitive(lambda array, offset: Lanes(array.dtype, count))
    def load(out: _Emitter, array: Any, offset: Any) -> Any:
        return out.builder.load(out.address(array, offset, out.returns), align=1)

    return load


def _guarded_loader(count: int) -> Any:
    @_primitive(lambda array, offset: Lanes(array.dtype, count))
    def load(out: _Emitter, array: Any, offset: Any) -> Any:
        builder = out.builder
        struct = out.context.make_array(out.types[0])(out.context, builder, array)
        remaining = builder.sub(struct.nitems, offset)
        source = out.address(array, offset, out.returns)
        spare, before = cgutils.alloca_once(builder, out.returns), builder.block
        with cgutils.if_unlikely(builder, builder.icmp_signed("<", remaining, offset.type(count))):
            builder.store(ir.Constant(out.returns, None), spare)
            cgutils.raw_memcpy(builder, spare, source, remaining, struct.itemsize)
            copied = builder.block
        pointer = builder.phi(source.type)
        pointer.add_incoming(source, before)
        pointer.add_incoming(spare, copied)
        return builder.load(pointer, align=1)

    return load


load, load_half, load_block = _loader(LANES), _loader(HALF), _loader(HALF * HALF)
load_band = _loader(BAND * HALF)
# For arrays without padding: lanes past the array's end read as 0.
load_guarded, load_half_guarded = _guarded_loader(LANES), _guarded_loader(HALF)


@_primitive(lambda array, offset: types.UniTuple(Lanes(array.dtype), 2))
def load_pairs(out: _Emitter, array: Any, offset: Any) -> Any:
    """The first and the second elements of LANES consecutive pairs."""
    both = ir.VectorType(out.returns.element.element, 2 * LANES)
    pairs = out.builder.load(out.address(array, offset, both), align=1)
    halves = [out.shuffle(pairs, range(first, 2 * LANES, 2)) for first in (0, 1)]
    return out.context.make_tuple(out.builder, out.result, halves)


@_primitive(lambda array, offsets: offsets.of(array.dtype))
def gather(out: _Emitter, array: Any, offsets: Any) -> Any:
    lanes = ir.Constant(out.returns, None)
    for index in map(_INT32, range(out.result.count)):
        element = out.builder.load(out.address(array, out.builder.extract_element(offsets, index)))
        lanes = out.builder.insert_element(lanes, element, index)
    return lanes


@_primitive(lambda array, offset, lanes: types.none if array.dtype == lanes.element else None)
def store(out: _Emitter, array: Any, offset: Any, lanes: Any) -> Any:
    out.builder.store(lanes, out.address(array, offset, lanes.type), align=1)
    return out.context.get_dummy_value()


@_primitive(lambda array, offset: types.none)
def prefetch(out: _Emitter, array: Any, offset: Any) -> Any:
    address = out.address(array, offset, ir.IntType(8))
    out.call("prefetch.p0", ir.VoidType(), address, _INT32(0), _INT32(3), _INT32(1))
    return out.context.get_dummy_value()
