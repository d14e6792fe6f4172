"""Stand-ins for the modules `cupy` and `cupyx`, cuSOLVER among them."""

import ctypes
import types

import cupy as real_cupy
import cupyx.scipy.sparse as real_sparse
import cupyx.scipy.special as real_special
import numpy as np
import scipy.sparse
import scipy.special
from numpy.lib.array_utils import byte_bounds

from .arrays import DeviceArray, call, exposed_arrays, function, unwrap, wrap
from .machine import CARDS, Device, Stream, activity, current, get_allocator, pool
from .raw_module import RawModule

SOLVER_HANDLE = 0x501
FILL_MODE_LOWER = 0


def _module(name, real=None, host=None, **members):
    """A module with the given members, and the functions that `real` and `host` both have."""
    module = types.ModuleType(name)
    vars(module).update(members, __path__=[])

    def member(attribute):
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        theirs, ours = getattr(real, attribute), getattr(host, attribute)
        is_function = theirs is not ours and callable(ours) and not isinstance(ours, type)
        setattr(module, attribute, function(attribute, theirs, ours) if is_function else theirs)
        return getattr(module, attribute)

    module.__getattr__ = member
    return module


def _memory(address, dtype, count):
    """What a pointer leads to, which must lie within one live device array."""
    size = count * np.dtype(dtype).itemsize
    bounds = (byte_bounds(array._host) for array in exposed_arrays())
    assert any(low <= address <= high - size for low, high in bounds), "pointer out of bounds"
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype)


def _column_major(pointers, batch, rows, columns, leading):
    """Memory, and the places (batch, rows, columns) in it of the matrices behind the pointers."""
    assert batch > 0 and leading >= rows > 0
    addresses = _memory(pointers, np.int64, batch)
    starts = (addresses - addresses.min()) // 8
    places = starts[:, None, None] + np.arange(rows)[:, None] + leading * np.arange(columns)
    return _memory(int(addresses.min()), float, int(places.max()) + 1), places


def dpotrfBatched(handle, uplo, n, Aarray, lda, infoArray, batchSize):
    assert (handle, uplo) == (SOLVER_HANDLE, FILL_MODE_LOWER)
    activity.launches["potrfBatched"] += 1
    memory, places = _column_major(Aarray, batchSize, n, n, lda)
    matrices, statuses = memory[places], _memory(infoArray, np.int32, batchSize)
    statuses[:] = 0
    for j in range(n):
        matrices[:, j:, j] -= (matrices[:, j:, :j] * matrices[:, j, None, :j]).sum(axis=2)
        # Only the status tells of a failure, and a NaN sets none.
        failed = matrices[:, j, j] <= 0
        statuses[failed & (statuses == 0)] = j + 1
        matrices[failed] = np.eye(n)
        matrices[:, j:, j] /= np.sqrt(matrices[:, j, j, None])
    # cuSOLVER may use the other triangle as workspace.
    memory[places] = np.where(np.tri(n, dtype=bool), matrices, np.nan)


def dpotrsBatched(handle, uplo, n, nrhs, Aarray, lda, Barray, ldb, devInfo, batchSize):
    assert (handle, uplo, nrhs) == (SOLVER_HANDLE, FILL_MODE_LOWER, 1)
    activity.launches["potrsBatched"] += 1
    factors = np.take(*_column_major(Aarray, batchSize, n, n, lda))
    memory, places = _column_major(Barray, batchSize, n, 1, ldb)
    x = memory[places[:, :, 0]]
    for j in range(n):
        x[:, j] /= factors[:, j, j]
        x[:, j + 1 :] -= factors[:, j + 1 :, j] * x[:, j, None]
    for j in reversed(range(n)):
        x[:, j] /= factors[:, j, j]
        x[:, :j] -= factors[:, j, :j] * x[:, j, None]
    memory[places[:, :, 0]] = x
    _memory(devInfo, np.int32, 1)[0] = 0


class csr_array:
    """A CSR array on the device, with SciPy doing the work."""

    def __init__(self, arg1, shape=None, dtype=None, copy=False):
        if isinstance(arg1, tuple):
            activity.synchronisations["sparse constructor"] += 1
        self._host = scipy.sparse.csr_array(unwrap(arg1), shape=shape, dtype=dtype, copy=copy)
        self._host.check_format()

    def get(self, stream=None):
        activity.synchronisations["copy to host"] += 1
        return self._host.copy()

    def __getattr__(self, name):
        if name not in ("data", "indices", "indptr"):
            getattr(real_sparse.csr_array, name)
        member = getattr(self._host, name)
        if not callable(member):
            return self._wrap(member)
        return lambda *args, **kwargs: self._wrap(call(name, member, args, kwargs))

    def __matmul__(self, other):
        return self._wrap(self._host @ (other._host if issparse(other) else unwrap(other)))

    def _wrap(self, value):
        return type(self)(value) if scipy.sparse.issparse(value) else wrap(value)


def issparse(x):
    return isinstance(x, csr_array)


def _asnumpy(a, stream=None, order="C", out=None, *, blocking=True):
    return a.get(stream, order, out) if isinstance(a, DeviceArray) else np.asarray(a, order=order)


def _from_dlpack(array):
    assert array.__dlpack_device__()[0] == 2, "CuPy takes only device memory through DLPack"
    return DeviceArray(np.from_dlpack(array))


def _link(*modules):
    by_name = {module.__name__: module for module in modules}
    for name, module in by_name.items():
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(by_name[parent], child, module)
    return by_name


def _solver_handle():
    activity.launches["cusolver handle"] += 1
    return SOLVER_HANDLE


MODULES = _link(
    _module(
        "cupy",
        real_cupy,
        np,
        __version__=real_cupy.__version__,
        ndarray=DeviceArray,
        RawModule=RawModule,
        asnumpy=_asnumpy,
        from_dlpack=_from_dlpack,
        get_default_memory_pool=lambda: pool,
        is_available=lambda: True,
    ),
    _module("cupy.linalg", real_cupy.linalg, np.linalg),
    _module(
        "cupy.cuda",
        Device=Device,
        Stream=Stream,
        get_current_stream=lambda: current.streams[-1],
        get_allocator=get_allocator,
        set_allocator=lambda allocator: None,
        alloc=pool.malloc,
    ),
    _module("cupy.cuda.compiler", CompileException=real_cupy.cuda.compiler.CompileException),
    _module("cupy.cuda.device", get_cusolver_handle=_solver_handle),
    _module("cupy.cuda.cublas", CUBLAS_FILL_MODE_LOWER=FILL_MODE_LOWER),
    _module("cupy.cuda.cusolver", dpotrfBatched=dpotrfBatched, dpotrsBatched=dpotrsBatched),
    _module(
        "cupy.cuda.runtime",
        CUDARuntimeError=real_cupy.cuda.runtime.CUDARuntimeError,
        getDeviceCount=lambda: CARDS,
        getDevice=lambda: Device().id,
        getDeviceProperties=lambda index: {"name": b"host harness"},
        driverGetVersion=lambda: 13000,
    ),
    _module("cupyx"),
    _module("cupyx.scipy"),
    _module("cupyx.scipy.special", real_special, scipy.special),
    _module(
        "cupyx.scipy.sparse",
        csr_array=csr_array,
        issparse=issparse,
    ),
)
