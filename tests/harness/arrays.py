"""A stand-in for CuPy's array and functions: NumPy does the work, under CuPy's rules.

A name or keyword is offered only if the installed CuPy has it. Host arrays are refused wherever
CuPy would not upload them, nothing converts to the host implicitly, and scalars stay on the device.
"""

import functools
import inspect
import operator
import re
import types
import weakref

import cupy as real_cupy
import numpy as np

from . import quirks
from .machine import Allocation, Device, activity, current

JUNK = 0x7B
TAKE_HOST_DATA = {"array", "asarray", "asanyarray"}
# These read a size or a flag back from the device.
SYNCHRONISING = {
    *("argwhere", "bincount", "compress", "delete", "extract", "flatnonzero", "histogram"),
    *("intersect1d", "nanmax", "nanmin", "nonzero", "setdiff1d", "union1d", "unique"),
    *("unique_all", "unique_counts", "unique_inverse", "unique_values"),
}
# Their leading arguments are shapes, numbers, types or subscripts, not arrays.
TAKE_NO_ARRAY = {
    *("arange", "can_cast", "einsum", "empty", "eye", "full", "identity", "indices", "ix_"),
    *("linspace", "logspace", "ones", "result_type", "tri", "tril_indices", "triu_indices"),
    *("zeros", "diag_indices", "isscalar", "ndim", "shape", "size"),
}
UFUNC_METHODS = {
    "reduce": {"add", "multiply"},
    "accumulate": {"add", "multiply"},
    "reduceat": {"add"},
    "at": {"add", "subtract", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor"},
}


_exposed = weakref.WeakValueDictionary()


def exposed_arrays():
    """The live arrays that have given out their `data.ptr`, which is their `_address`."""
    return list(_exposed.values())


def wrap(value):
    if isinstance(value, np.ndarray | np.generic):
        return DeviceArray(np.asarray(value))
    if isinstance(value, tuple | list):
        items = [wrap(item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def unwrap(value, uploads=False):
    if isinstance(value, DeviceArray):
        if uploads and value.device != Device():  # CuPy copies it from the other card
            return value._host.copy(order="K")
        value._allocation.check_usable()
        return value._host
    if isinstance(value, np.ndarray):
        if not uploads:
            raise TypeError("a NumPy array was mixed with device arrays")
        activity.bytes_moved["to device"] += value.nbytes
        activity.reach("pinned", 1 << (value.nbytes - 1).bit_length())
        return value.copy(order="K")
    if type(value) in (tuple, list):
        return type(value)(unwrap(item, uploads) for item in value)
    return value


def _holds_array(value):
    if isinstance(value, tuple | list):
        return all(map(_holds_array, value)) and len(value) > 0
    return isinstance(value, DeviceArray)


@functools.cache
def _signature(function):
    """CuPy's signature of a function. Compiled ones have it in their first line of docs."""
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        parameters = re.match(r"[\w.]+\((.*)\)", function.__doc__)[1]
        untyped = re.sub(r"\b\w+ (?=\w)|: [^,=]+", "", parameters)
        return inspect.signature(eval(f"lambda {untyped}: None", {"float": float}))


def call(name, function, args, kwargs):
    """Runs a NumPy function on device arrays, with CuPy's differences in behaviour."""
    uploads = name in TAKE_HOST_DATA
    given = [*args, *kwargs.values()]
    args = unwrap(args, uploads)
    kwargs = {key: unwrap(value, uploads) for key, value in kwargs.items()}
    if name in SYNCHRONISING or (name, len(args)) == ("where", 1):
        current.streams[-1].synchronize(name)
    if name == "repeat" and any(isinstance(value, DeviceArray) for value in given[1:]):
        current.streams[-1].synchronize(name)
    with np.errstate(all="ignore"):
        result = quirks.run(name, function, args, kwargs)
    if name in ("empty", "empty_like"):
        result.ravel(order="K").view(np.uint8).fill(JUNK)
    for value in given:
        if isinstance(value, DeviceArray) and result is value._host:
            return value
    if not (isinstance(result, np.ndarray) and result.base is not None):
        activity.array_calls[name] += 1
    if name in ("allclose", "array_equal", "count_nonzero"):
        result = np.asarray(result)
    return wrap(result)


def function(name, real, host):
    """The stand-in for CuPy's function `real`, whose NumPy twin is `host`."""
    if isinstance(host, np.ufunc):
        return Ufunc(name, host)

    def stand_in(*args, **kwargs):
        _signature(real).bind(*args, **kwargs)
        if name in TAKE_HOST_DATA:
            kwargs.pop("blocking", None)
            args = (_borrow(args[0]), *args[1:])
        elif name not in TAKE_NO_ARRAY and args and not _holds_array(args[0]):
            raise TypeError(f"cupy.{name} needs a device array, not {type(args[0]).__name__}")
        return call(name, host, args, kwargs)

    return stand_in


def _borrow(source):
    """Foreign device arrays are viewed, and host containers copied, as `cupy.asarray` does."""
    if isinstance(source, DeviceArray | np.ndarray | list | tuple):
        return source
    if hasattr(source, "__cuda_array_interface__"):
        view = types.SimpleNamespace(__array_interface__=source.__cuda_array_interface__)
        view.owner = source
        return DeviceArray(np.asarray(view))
    return np.asarray(source)


class Ufunc:
    def __init__(self, name, host):
        self._name, self._host = name, host

    def __call__(self, *args, **kwargs):
        if unknown := set(kwargs) - {"out", "dtype", "casting"}:
            raise TypeError(f"CuPy's ufuncs do not take {unknown}")
        _refuse_sequences(args)
        return call(self._name, self._host, args, kwargs)

    def __getattr__(self, method):
        if method != "outer" and self._name not in UFUNC_METHODS.get(method, ()):
            raise AttributeError(f"CuPy does not support {self._name}.{method}")
        return lambda *args, **kwargs: call(method, getattr(self._host, method), args, kwargs)


def _refuse_sequences(operands):
    if any(isinstance(operand, list | tuple | range) for operand in operands):
        raise TypeError("CuPy does not take a Python sequence as an operand")


class DeviceArray:
    """What `cupy.ndarray` is under emulation."""

    __slots__ = ("__weakref__", "_address", "_allocation", "_host")
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, host):
        if host.dtype.kind not in "biufc":
            raise ValueError(f"Unsupported dtype {host.dtype}")
        self._host, self._allocation = host, Allocation.of(host)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        real, host = getattr(real_cupy.ndarray, name), getattr(self._host, name)
        if not callable(host):
            return wrap(host)

        def method(*args, **kwargs):
            _signature(real).bind(self, *args, **kwargs)
            return call(name, getattr(np.ndarray, name), (self, *args), kwargs)

        return method

    @property
    def data(self):
        self._allocation.check_ready()
        self._address = self._host.ctypes.data
        _exposed[id(self)] = self
        return types.SimpleNamespace(ptr=self._address)

    @property
    def device(self):
        return Device(self._allocation.card)

    def get(self, stream=None, order="C", out=None, blocking=True):
        self._allocation.check_ready()
        current.streams[-1].synchronize("copy to host")
        activity.bytes_moved["to host"] += self._host.nbytes
        if out is None:
            return self._host.copy(order=order)
        assert (out.shape, out.dtype) == (self.shape, self.dtype)
        out[...] = self._host
        return out

    def set(self, arr, stream=None):
        assert (arr.shape, arr.dtype) == (self.shape, self.dtype) and self.flags.forc
        activity.bytes_moved["to device"] += arr.nbytes
        self._host[...] = arr

    def _index(self, key):
        parts = key if isinstance(key, tuple) else (key,)
        parts = tuple(map(_host_index, parts))
        if any(isinstance(part, np.ndarray | list) for part in parts):
            self._allocation.check_usable()
            activity.array_calls["index"] += 1
        # With an ellipsis, one element is a view too.
        return parts if any(part is ... for part in parts) else (*parts, ...)

    def __getitem__(self, key):
        return DeviceArray(self._host[self._index(key)])

    def __setitem__(self, key, value):
        _refuse_sequences([value])
        activity.array_calls["assign"] += 1
        with np.errstate(all="ignore"):
            unwrap(self)[self._index(key)] = unwrap(value)

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return getattr(Ufunc(ufunc.__name__, ufunc), method)(*args, **kwargs)

    def __array_function__(self, host, types, args, kwargs):
        module = real_cupy.linalg if "linalg" in host.__module__ else real_cupy
        return function(host.__name__, getattr(module, host.__name__), host)(*args, **kwargs)

    @property
    def __cuda_array_interface__(self):
        return self._host.__array_interface__

    def __dlpack__(self, **kwargs):
        return self._host.__dlpack__(max_version=kwargs.get("max_version"))

    def __dlpack_device__(self):
        return (2, 0)  # kDLCUDA

    def __reduce__(self):
        return DeviceArray, (self.get(order="A"),)

    def __repr__(self):
        return f"device {self._host!r}"


def _host_index(part):
    if isinstance(part, slice):
        bounds = (part.start, part.stop, part.step)
        return slice(*(bound if bound is None else int(bound) for bound in bounds))
    if isinstance(part, DeviceArray) and part.dtype == bool:
        current.streams[-1].synchronize("boolean index")
    return unwrap(part, uploads=True)


def _operator(name):
    def method(*operands):
        _refuse_sequences(operands)
        return call(name, getattr(np.ndarray, f"__{name}__"), operands, {})

    return method


def _through_host(name):
    return lambda self, *args: operator.methodcaller(name, *args)(self.get())


_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_BITWISE = ("and", "or", "xor", "lshift", "rshift")
for _name in (
    *(form + name for name in _ARITHMETIC + _BITWISE for form in ("", "r", "i")),
    *("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert"),
    *("matmul", "rmatmul", "divmod", "rdivmod"),
):
    setattr(DeviceArray, f"__{_name}__", _operator(_name))
for _name in ["__bool__", "__int__", "__float__", "__format__", "item", "tolist", "tobytes"]:
    setattr(DeviceArray, _name, _through_host(_name))
