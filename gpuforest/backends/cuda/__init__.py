"""The CUDA back end: CuPy for arrays, and the sources in kernels/ for the hot loops."""

from contextlib import AbstractContextManager
from typing import Any

import cupy
import cupyx.scipy.sparse
import cupyx.scipy.special
import numpy as np

from gpuforest.backends.cuda import growing, leaves, local
from gpuforest.backends.cuda.launch import Kernels, by_precision, ceil_div
from gpuforest.backends.cuda.sources import constant
from gpuforest.backends.layout import Array, Leaves, Sampling, Seeds, Training, Trees

_CODES, _LOOKUP = Kernels("codes"), Kernels("lookup")
_DLPACK_CUDA_DEVICES = (2, 13)  # plain and managed memory


def _lookup(
    trees: Trees, seeds: Seeds, sampling: Sampling, codes: Array, rows: Array
) -> dict[str, Any]:
    return {
        "trees": trees,
        "seeds": seeds,
        "sampling": sampling,
        "codes": codes,
        "rows": rows,
        "queries": len(codes),
        "n_trees": len(seeds.keys),
    }


class CudaBackend:
    """See `Backend`."""

    xp: Any = cupy
    threaded = False
    batch_bytes = 2**32

    def __init__(self, index: int) -> None:
        self.name = f"cuda:{index}"
        self._index = index
        with self.activate():
            # A missing device or library fails here, and not in the middle of a fit.
            cupy.cuda.device.get_cusolver_handle()

    def activate(self) -> AbstractContextManager[Any]:
        return cupy.cuda.Device(self._index)

    def free_bytes(self) -> int:
        free, _ = cupy.cuda.Device(self._index).mem_info
        return free + cupy.get_default_memory_pool().free_bytes()

    def asarray(self, array: Any) -> Array:
        foreign = hasattr(array, "__dlpack_device__") and not isinstance(
            array, cupy.ndarray | np.ndarray
        )
        if foreign and array.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES:
            array = cupy.from_dlpack(array)
        # A table in column order is uploaded as it is, and transposed on the device.
        return cupy.ascontiguousarray(cupy.asarray(array))

    def to_host(self, array: Array) -> np.ndarray:
        return cupy.asnumpy(array)

    def csr(self, data: Array, indices: Array, indptr: Array, columns: int) -> Any:
        if len(data) < 2**31:  # or CuPy widens the indices to match
            indptr = indptr.astype(np.int32)
        shape = (len(indptr) - 1, columns)
        return cupyx.scipy.sparse.csr_array((data, indices, indptr), shape=shape)

    def erfcx(self, x: Array) -> Array:
        return cupyx.scipy.special.erfcx(x)

    def rank_codes(self, values: Array, edges: Array, offsets: Array) -> Array:
        codes = cupy.empty(values.shape, np.uint16)
        arguments = {"edges": edges, "offsets": offsets, "codes": codes, "cells": codes.size}
        _CODES.spread("rank_codes", codes.size, **by_precision(values), **arguments)
        return codes

    def growth_batch(self, training: Training) -> int:
        return min(4096, max(1, 2**28 // len(training.codes)))

    def find_leaves(
        self, trees: Trees, seeds: Seeds, sampling: Sampling, codes: Array, rows: Array
    ) -> Array:
        found = cupy.empty((len(codes), len(seeds.keys)), np.int64)
        threads = len(codes) * ceil_div(len(seeds.keys), constant("lookup", "ABREAST"))
        _LOOKUP.spread(
            "find_leaves", threads, lookup=_lookup(trees, seeds, sampling, codes, rows), found=found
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
        codes: Array,
        rows: Array,
        values: Array,
    ) -> tuple[Array, Array]:
        sums, counts = cupy.zeros((len(codes), values.shape[1])), cupy.empty(len(codes), np.int32)
        lookup = _lookup(trees, seeds, sampling, codes, rows)
        _LOOKUP.spread(
            "sum_leaf_values", len(codes), lookup=lookup, values=values, sums=sums, counts=counts
        )
        return sums, counts

    choosing_draws = staticmethod(leaves.choosing_draws)
    fill = staticmethod(leaves.fill)
    leaf_means = staticmethod(leaves.leaf_means)
    growth_bytes = staticmethod(growing.growth_bytes)
    grow = staticmethod(growing.grow)
    weight_rows = staticmethod(local.weight_rows)
    moments = staticmethod(local.moments)
    influences = staticmethod(local.influences)
    solve = staticmethod(local.solve)
