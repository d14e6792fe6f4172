"""Stand-ins for `cupy.RawModule` and `cupy.RawKernel`, which run kernels on the host."""

import ctypes
import itertools
import zlib

import numpy as np
from numpy.lib.array_utils import byte_bounds

from . import build, quirks
from .arrays import DeviceArray, exposed_arrays
from .machine import activity

MAX_GRID = (2**31 - 1, 65535, 65535)
DEFAULT_SHARED_BYTES = 48 * 1024
MAX_SHARED_BYTES = 64 * 1024  # sm_75, the smallest of the supported cards
PYTHON_SCALARS = {bool: np.bool_, int: np.int64, float: np.float64}

_launch_numbers = itertools.count()


class KernelError(AssertionError):
    """A kernel, or its launch, did something that is wrong on a GPU."""


class _Kernel(ctypes.Structure):
    _fields_ = (
        ("run", ctypes.c_void_p),
        ("static_shared", ctypes.c_void_p * 2),
        ("max_threads", ctypes.c_int),
    )


class RawModule:
    def __init__(self, code=None, *, options=()):
        assert isinstance(options, tuple)
        self.code = code
        self._macros = dict(option[2:].split("=") for option in options if option[:2] == "-D")

    def get_function(self, name):
        return RawKernel(
            build.host_library(self.code, tuple(self._macros)), name, self._macros.values()
        )


class RawKernel:
    def __init__(self, library, name, options):
        self.name = name
        self._options = [int(value) for value in options]
        self.max_dynamic_shared_size_bytes = DEFAULT_SHARED_BYTES
        self._library = library
        self._kernel = _Kernel()
        codes = (ctypes.c_int * 64)()
        getattr(library, f"describe_{name}")(ctypes.byref(self._kernel), codes)
        self._parameters = [(chr(code & 255), code >> 8) for code in codes if code]

    def __call__(self, grid, block, args, *, shared_mem=0):
        self._check_limits(grid, block, shared_mem)
        values, arrays = self._pack(args)
        for array in arrays:
            array._allocation.check_usable()
            # A kernel would read these as 0, which the host's code does not imitate.
            tiny = array.dtype == np.float32 and quirks.subnormal(array._host).any()
            self._require(not tiny, "an argument holds float32 subnormals")
        ranges = np.array([(0, 0), *(byte_bounds(a._host) for a in arrays)], np.uint64)
        offset = ctypes.c_uint64()
        failure = build.runtime().harness_launch(
            ctypes.byref(self._kernel),
            (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values)),
            (ctypes.c_uint * 3)(*(*grid, 1, 1)[:3]),
            block[0],
            shared_mem,
            ctypes.c_void_p(ranges.ctypes.data),
            len(ranges),
            (ctypes.c_int * 16)(*self._options),
            ctypes.c_uint64(zlib.crc32(b"%d" % next(_launch_numbers))),
            ctypes.byref(offset),
        )
        activity.launches[self.name] += 1
        if failure:
            where = build.source_lines(self._library, offset.value) if offset.value else ""
            raise KernelError(f"{self.name}: {failure.decode()}\n{where}")

    def _require(self, condition, message):
        if not condition:
            raise KernelError(f"{self.name}: {message}")

    def _check_limits(self, grid, block, shared_mem):
        self._require(isinstance(grid, tuple) and isinstance(block, tuple), "sizes must be tuples")
        fits = all(1 <= size <= most for size, most in zip(grid, MAX_GRID, strict=False))
        self._require(fits, f"grid {grid} is out of range")
        fits = len(block) == 1 and block[0] % 32 == 0 and 0 < block[0] <= self._kernel.max_threads
        self._require(fits, f"block {block} is not whole warps within the launch bounds")
        fits = 0 <= shared_mem <= self.max_dynamic_shared_size_bytes <= MAX_SHARED_BYTES
        self._require(fits, f"{shared_mem} bytes of shared memory are over the limit")

    def _pack(self, args):
        """Each argument's bytes, as CuPy passes them, and the arrays that the kernel may touch."""
        self._require(len(args) == len(self._parameters), "wrong number of arguments")
        values, arrays = [], []
        for position, (arg, expected) in enumerate(zip(args, self._parameters, strict=True)):
            if arg is None or isinstance(arg, DeviceArray):
                value, kind = np.array(0 if arg is None else arg.data.ptr, np.uint64), "p"
                arrays += [] if arg is None else [arg]
            else:
                value = np.array(arg, PYTHON_SCALARS.get(type(arg)))
                kind = value.dtype.kind
                self._require(value.size == 1, f"argument {position} is a host array")
                self._require(not value.dtype.names, "a struct with named members is slow to pass")
            found = (kind, value.itemsize)
            self._require(found == expected, f"argument {position} is {found}, not {expected}")
            if kind == "V":
                words = np.frombuffer(value.tobytes(), np.uint64, value.itemsize // 8).tolist()
                arrays += [array for array in exposed_arrays() if array._address in words]
            values.append(value)
        return values, arrays
