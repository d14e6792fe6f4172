"""The CUDA back end: CuPy for arrays, and the sources in kernels/ for the hot loops."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import cupy
import cupyx.scipy.sparse
import cupyx.scipy.special
import numpy as np

from gpuforest.backends.cuda import growing, leaves, local, memory
from gpuforest.backends.cuda.launch import Kernels, by_precision, ceil_div
from gpuforest.backends.cuda.selfcheck import check_results
from gpuforest.backends.cuda.sources import constant
from gpuforest.backends.interface import UnusableDevice
from gpuforest.backends.layout import Array, Leaves, RareCells, Rules, Sampling, Seeds, Trees

_BINNING, _LOOKUP, _GRAM = Kernels("binning"), Kernels("lookup"), Kernels("sparse_gram")
# Trees, and trees times rows, that fill any card and keep the counts of nodes and tiles in an int.
_BATCH_TREES, _BATCH_ROWS = 4096, 2**28
_LEAST_CAPABILITY = 75  # Turing, the first with 64 KiB of shared memory that CUDA 13 supports
# Sources without options that a fit comes to after grow.cu, which takes as long as all of them.
_COMPILED_AHEAD = ("assemble", "leaves", "lookup", "solve", "sparse_gram")
_NOT_INITIALISED = 3  # CUDA's error in a forked child


@cache
def checked_backend(index: int, process: int) -> "CudaBackend":
    """The back end of a card that has passed its checks in this process."""
    backend = CudaBackend(index)
    try:
        with backend.activate() as card:
            if (capability := int(card.compute_capability)) < _LEAST_CAPABILITY:
                raise UnusableDevice(
                    f"its compute capability is {capability / 10}, and the kernels need "
                    f"{_LEAST_CAPABILITY / 10}."
                )
            with ThreadPoolExecutor(len(_COMPILED_AHEAD), "gpuforest") as pool:
                for name in _COMPILED_AHEAD:  # one that fails here raises when it is launched
                    pool.submit(Kernels(name).compile, index)
                check_results(backend)
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if error.status != _NOT_INITIALISED:
            raise UnusableDevice(f"{error}.") from error
        raise UnusableDevice(
            "CUDA does not start in a process that was forked after its parent had used it. "
            'Start workers with multiprocessing.get_context("spawn").'
        ) from error
    return backend


def _lookup(
    trees: Trees, seeds: Seeds, sampling: Sampling, X_binned: Array, rows: Array
) -> dict[str, Any]:
    return {
        "trees": trees,
        "seeds": seeds,
        "sampling": sampling,
        "X_binned": X_binned,
        "rows": rows,
        "queries": len(X_binned),
        "n_trees": len(seeds.keys),
    }


class CudaBackend:
    """See `Backend`."""

    xp: Any = cupy
    threaded = False
    batch_bytes = 2**32
    # Every library under CuPy raises a kind of RuntimeError.
    faults: tuple[type[Exception], ...] = (
        MemoryError,
        RuntimeError,
        cupy.cuda.compiler.CompileException,
    )

    def __init__(self, index: int) -> None:
        self.name = f"cuda:{index}"
        self._index = index

    def describe(self) -> str:
        name = cupy.cuda.runtime.getDeviceProperties(self._index)["name"].decode()
        driver = cupy.cuda.runtime.driverGetVersion()
        return (
            f"{name}, compute capability {int(cupy.cuda.Device().compute_capability) / 10}, "
            f"driver for CUDA {driver // 1000}.{driver % 1000 // 10}"
        )

    def activate(self) -> AbstractContextManager[Any]:
        return cupy.cuda.Device(self._index)

    def synchronize(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def to_host(self, array: Array) -> np.ndarray:
        return cupy.asnumpy(array)

    def csr(self, data: Array, indices: Array, indptr: Array, columns: int) -> Any:
        shape = (len(indptr) - 1, columns)
        return cupyx.scipy.sparse.csr_array((data, indices, indptr), shape=shape)

    def erfcx(self, x: Array) -> Array:
        return cupyx.scipy.special.erfcx(x)

    def map_to_bins(self, values: Array, edges: Array, offsets: Array) -> Array:
        X_binned = cupy.empty(values.shape, np.uint16)
        arguments = {
            "edges": edges,
            "offsets": offsets,
            "X_binned": X_binned,
            "cells": X_binned.size,
        }
        _BINNING.spread("map_to_bins", X_binned.size, values=values, **arguments)
        return X_binned

    def rare_cells(self, X_binned: Array, rules: Rules) -> RareCells:
        return RareCells.none(cupy)

    def growth_batch(self, X_binned: Array) -> int:
        return min(_BATCH_TREES, max(1, _BATCH_ROWS // len(X_binned)))

    def find_leaves(
        self, trees: Trees, seeds: Seeds, sampling: Sampling, X_binned: Array, rows: Array
    ) -> Array:
        found = cupy.empty((len(X_binned), len(seeds.keys)), np.int64)
        threads = len(X_binned) * ceil_div(len(seeds.keys), constant("lookup", "ABREAST"))
        _LOOKUP.spread(
            "find_leaves",
            threads,
            lookup=_lookup(trees, seeds, sampling, X_binned, rows),
            found=found,
        )
        return found

    def widen(self, trees: Trees, leaves: Leaves, found: Array, size: int) -> tuple[Array, Array]:
        firsts, counts = cupy.empty_like(found), cupy.empty_like(found)
        _LOOKUP.spread(
            "widen",
            found.size,
            trees=trees,
            leaves=leaves,
            found=found,
            cells=found.size,
            size=size,
            firsts=firsts,
            counts=counts,
        )
        return firsts, counts

    def sum_leaf_values(
        self,
        trees: Trees,
        seeds: Seeds,
        sampling: Sampling,
        X_binned: Array,
        rows: Array,
        values: Array,
    ) -> tuple[Array, Array]:
        sums = cupy.zeros((len(X_binned), values.shape[1]))
        counts = cupy.empty(len(X_binned), np.int32)
        _LOOKUP.spread(
            "sum_leaf_values",
            len(X_binned),
            lookup=_lookup(trees, seeds, sampling, X_binned, rows),
            **by_precision(values),
            sums=sums,
            counts=counts,
        )
        return sums, counts

    def sparse_gram(self, columns: Array, values: Array, size: int) -> Array:
        gram, entries = cupy.zeros((size, size), np.uint64), values.size
        _GRAM.spread(
            "add_products", entries, columns=columns, values=values, entries=entries, gram=gram
        )
        return gram.view(np.int64)

    free_bytes = staticmethod(memory.free_bytes)
    release = staticmethod(memory.release)
    asarray = staticmethod(memory.asarray)
    floats = staticmethod(memory.floats)
    fill_bytes = staticmethod(leaves.fill_bytes)
    fill = staticmethod(leaves.fill)
    leaf_means = staticmethod(leaves.leaf_means)
    growth_bytes = staticmethod(growing.growth_bytes)
    grow = staticmethod(growing.grow)
    weight_rows = staticmethod(local.weight_rows)
    moments = staticmethod(local.moments)
    influences = staticmethod(local.influences)
    sum_rows = staticmethod(local.sum_rows)
    solve = staticmethod(local.solve)
