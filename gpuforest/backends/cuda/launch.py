"""The one way to launch a kernel. Arguments go by name and are checked against its source.

A struct is given as a dict, a named tuple or `Packed`. An array that is empty or None becomes a
null pointer, and `x_width`, unless given, is the last dimension of the array `x`. Arrays are
C-contiguous, but a kernel that takes `x_stride`, the elements from row to row, allows gaps there.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import cupy
import numpy as np

from gpuforest.backends.cuda import sources
from gpuforest.backends.cuda.sources import Field
from gpuforest.backends.layout import Array

WARP = 32
BLOCK_THREADS = 256
# Dynamic shared memory that a block may ask for on every supported card, beside 2 KiB of static.
SHARED_BYTES = 62 * 1024
_SHARED_BYTES_UNASKED = 46 * 1024
# What a multiprocessor holds at most. A second wave of blocks evens out the work of the first.
_RESIDENT_BLOCKS, _RESIDENT_THREADS, _WAVES = 32, 2048, 2

_NUMBERS = {
    "u8": np.uint8,
    "u16": np.uint16,
    "u32": np.uint32,
    "u64": np.uint64,
    "int": np.int32,
    "i64": np.int64,
    "float": np.float32,
    "double": np.float64,
}


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def resident_blocks(threads: int) -> int:
    """Enough blocks to fill the device, for kernels whose blocks take their work in turn."""
    per_multiprocessor = min(_RESIDENT_BLOCKS, _WAVES * _RESIDENT_THREADS // threads)
    return cupy.cuda.Device().attributes["MultiProcessorCount"] * per_multiprocessor


def counts_before(counts: Array) -> Array:
    """(len + 1,) int64: the sum of the counts before each, and then of all."""
    sums = cupy.zeros(len(counts) + 1, np.int64)
    cupy.cumsum(counts, out=sums[1:])
    return sums


def by_precision(floats: Array) -> dict[str, Array]:
    """The arguments of a kernel that reads either precision."""
    single = floats.dtype == np.float32
    return {"singles": floats if single else None, "doubles": None if single else floats}


# Cached, so that a launch neither copies nor hashes the text again.
_joined = cache(str.__add__)


@cache
def _kernel(code: str, options: tuple[str, ...], name: str) -> Any:
    return cupy.RawModule(code=code, options=options).get_function(name)


@cache
def _size_assertions(module: str, stored: tuple[str, ...]) -> str:
    """Source with which the compiler confirms the size that Python gives each struct."""
    fields = [
        field for kernel in sources.kernels(module) for field in sources.parameters(module, kernel)
    ]
    fields += [Field("", struct, False) for struct in stored]
    sizes: dict[str, int] = {}
    for field in fields:  # grows, by the members of each struct
        if not field.is_pointer and field.type not in (*_NUMBERS, *sizes):
            sizes[field.type] = _dtype(module, field).itemsize
            fields += sources.members(module, field.type)
    return "".join(f"static_assert(sizeof({name}) == {size});\n" for name, size in sizes.items())


@cache
def _dtype(module: str, field: Field) -> np.dtype:
    if field.is_pointer:
        return np.dtype(np.uint64)
    if field.type in _NUMBERS:
        return np.dtype(_NUMBERS[field.type])
    members = sources.members(module, field.type)
    return np.dtype([(member.name, _dtype(module, member)) for member in members], align=True)


def _by_value(value: Any, dtype: np.dtype) -> np.ndarray:
    """A struct as a host array of one element, which CuPy passes by value.

    It goes as plain bytes. To give CuPy an address, NumPy would otherwise list all its
    members, which takes several times as long as the launch.
    """
    return np.array([value], dtype).view((np.void, dtype.itemsize))


class Packed(NamedTuple):
    """A struct for several launches. Packing takes longer than a launch does."""

    value: np.ndarray
    members: Any  # which keeps the arrays alive


class Kernels:
    """The kernels of kernels/<name>.cu. They are compiled on first use, with the given macros.

    `stored` names the structs that Python sets memory aside for, beyond those that it passes.
    """

    def __init__(self, name: str, stored: tuple[str, ...] = (), /, **macros: int) -> None:
        self.name, self.stored = name, stored
        definitions = (f"-D{macro}={int(value)}" for macro, value in macros.items())
        self.options = (*sources.COMPILER_OPTIONS, *definitions)

    @property
    def code(self) -> str:
        return _joined(sources.source(self.name), _size_assertions(self.name, self.stored))

    def compile(self, device: int) -> None:
        """Ahead of the first launch, from any thread."""
        with cupy.cuda.Device(device):
            _kernel(self.code, self.options, sources.kernels(self.name)[0])

    def sizeof(self, struct: str) -> int:
        assert struct in self.stored
        return _dtype(self.name, Field("", struct, False)).itemsize

    def empty(self, struct: str, *shape: int) -> Array:
        """Room for structs, whose bytes are the last axis."""
        return cupy.empty((*shape, self.sizeof(struct)), np.uint8)

    def pack(self, struct: str, members: Any) -> Packed:
        field, device = Field(struct, struct, False), cupy.cuda.runtime.getDevice()
        value = self._value(field, {struct: members}, device)
        return Packed(_by_value(value, _dtype(self.name, field)), members)

    def launch(
        self,
        kernel: str,
        blocks: int | tuple[int, int],
        threads: int,
        shared_bytes: int = 0,
        /,
        **arguments: Any,
    ) -> None:
        grid = blocks if isinstance(blocks, tuple) else (blocks,)
        if 0 in grid:
            return
        device, packed = cupy.cuda.runtime.getDevice(), list[Any]()
        for field in sources.parameters(self.name, kernel):
            if isinstance(given := arguments.get(field.name), Packed):
                packed.append(given.value)
                continue
            value = self._value(field, arguments, device)
            if field.is_pointer:
                packed.append(arguments[field.name] if value else None)
            elif field.type in _NUMBERS:
                packed.append(_NUMBERS[field.type](value))
            else:
                packed.append(_by_value(value, _dtype(self.name, field)))
        function = _kernel(self.code, self.options, kernel)
        if shared_bytes > _SHARED_BYTES_UNASKED:
            function.max_dynamic_shared_size_bytes = SHARED_BYTES
        function(grid, (threads,), tuple(packed), shared_mem=shared_bytes)

    def spread(self, kernel: str, threads: int, /, **arguments: Any) -> None:
        """Launch at least this many threads."""
        self.launch(kernel, ceil_div(threads, BLOCK_THREADS), BLOCK_THREADS, **arguments)

    def _value(self, field: Field, given: Mapping[str, Any], device: int) -> Any:
        if field.name not in given and field.name.endswith("_width"):
            return given[field.name.removesuffix("_width")].shape[-1]
        if field.name not in given and field.name.endswith("_stride"):
            array = given[field.name.removesuffix("_stride")]
            return array.strides[0] // array.itemsize
        value = given[field.name]
        if field.is_pointer:
            return _address(field, value, device)
        if field.type in _NUMBERS:
            return value.item() if isinstance(value, np.generic) else value  # so overflow raises
        members = value if isinstance(value, Mapping) else value._asdict()
        fields = sources.members(self.name, field.type)
        return tuple(self._value(member, members, device) for member in fields)


def _address(field: Field, array: Array, device: int) -> int:
    if array is None or array.size == 0:
        return 0
    dtype = np.dtype(_NUMBERS.get(field.type, np.uint8))
    if not isinstance(array, cupy.ndarray) or array.device.id != device:
        raise TypeError(f"{field.name} must be an array on cuda:{device}.")
    spaced = field.strided and array.strides[0] > 0 and array.strides[1:] in ((), (array.itemsize,))
    if array.dtype != dtype or not (array.flags.c_contiguous or spaced):
        raise TypeError(f"{field.name} must be a C-contiguous array of {dtype}, not {array.dtype}.")
    return array.data.ptr
