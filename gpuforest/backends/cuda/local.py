"""What local fits need of the neighbours: rows of A, moments, influences, and ridge solutions."""

from typing import Any

import cupy
import numpy as np

from gpuforest.backends.cuda.launch import (
    BLOCK_THREADS,
    SHARED_BYTES,
    WARP,
    Kernels,
    by_precision,
    ceil_div,
    counts_before,
)
from gpuforest.backends.cuda.sources import constant
from gpuforest.backends.layout import Array, LocalData, Neighbourhoods, Summaries

_WEIGHTS, _SOLVE = Kernels("weights"), Kernels("solve")

_PART = constant("moments", "OUTER_SIDE")
_PANEL = _PART * constant("moments", "PANEL_PARTS")
_GATHER_WARPS = 4
_SOLVER_BATCH = 65_535  # within any dimension of a grid that cuSOLVER may launch


def weight_rows(
    neighbourhoods: Neighbourhoods, weights: Array, columns: Array, n_rows: int
) -> tuple[Array, Array, Array]:
    queries, trees = neighbourhoods.found.shape
    threads = BLOCK_THREADS if trees <= BLOCK_THREADS else 2 * BLOCK_THREADS

    def launch(kernel: str, word_bytes: int, **arguments: Any) -> None:
        most = (SHARED_BYTES // (word_bytes * threads) - 1) | 1
        words = min(most, ceil_div(n_rows, 32 * threads) | 1)
        assembly = {
            "neighbourhoods": neighbourhoods,
            "columns": columns,
            "n_rows": n_rows,
            "thread_words": words,
        }
        shared_bytes = word_bytes * words * threads
        _WEIGHTS.launch(kernel, queries, threads, shared_bytes, assembly=assembly, **arguments)

    counts = cupy.zeros(queries, np.uint64)
    launch("count_neighbours", 4, counts=counts)
    indptr = counts_before(counts.view(np.int64))
    total = int(indptr[-1])
    data, indices = cupy.zeros(total), cupy.empty(total, np.int32)
    if weights.size and columns.size:
        by_row, weights = weights, cupy.empty_like(weights)
        weights[columns] = by_row
    launch("write_weights", 8, weights=weights, indptr=indptr, data=data, indices=indices)
    return data, indices, indptr


def _local_fit(
    neighbourhoods: Neighbourhoods, summaries: Summaries, data: LocalData, origins: Array
) -> dict[str, Any]:
    return {
        "neighbourhoods": neighbourhoods,
        "summaries": summaries,
        **by_precision(data.linear),
        "y": data.y,
        "weights": data.weights,
        "origins": origins,
        "queries": len(origins),
        "features": data.linear.shape[1],
    }


def _launch_warps(module: str, kernel: str, warps: int, fit: dict[str, Any], **others: Any) -> None:
    width = fit["features"] + 2
    kernels = Kernels(
        module,
        DOUBLES=fit["singles"] is None,
        PARTS=ceil_div(min(width, _PANEL), _PART),
        MANY_PANELS=width > _PANEL,
    )
    kernels.launch(kernel, ceil_div(warps, _GATHER_WARPS), _GATHER_WARPS * WARP, fit=fit, **others)


def moments(
    neighbourhoods: Neighbourhoods, summaries: Summaries, data: LocalData, origins: Array
) -> Array:
    queries, width = len(origins), origins.shape[1] + 1
    panels = ceil_div(width, _PANEL)
    pairs = panels * (panels - 1) // 2
    matrices = cupy.empty((queries, width, width))
    common: dict[str, Any] = {
        "fit": _local_fit(neighbourhoods, summaries, data, origins),
        "matrices": matrices,
    }
    _launch_warps("moments", "sum_diagonal_moments", queries * panels, panels=panels, **common)
    _launch_warps("moments", "sum_lower_moments", queries * pairs, pairs=pairs, **common)
    return matrices


def influences(
    neighbourhoods: Neighbourhoods,
    summaries: Summaries,
    data: LocalData,
    origins: Array,
    directions: Array,
    residuals: Array,
) -> Array:
    (queries, trees), count = neighbourhoods.found.shape, directions.shape[1]
    means = cupy.empty((queries, count, trees))
    _launch_warps(
        "influences",
        "average_influences",
        queries * ceil_div(trees, WARP),
        fit=_local_fit(neighbourhoods, summaries, data, origins),
        out={"directions": directions, "residuals": residuals, "means": means, "count": count},
    )
    return means


def sum_rows(array: Array) -> Array:
    """CuPy's own sums take an order that depends on the shape and the alignment of the array."""
    sums = cupy.zeros(array.shape[:-1])
    terms = cupy.ascontiguousarray(array)
    threads = sums.size * constant("solve", "ROW_LANES")
    _SOLVE.spread("sum_rows", threads, terms=terms, rows=sums.size, sums=sums)
    return sums


def solve(matrices: Array, ridges: Array, sides: Array) -> Array:
    count, n_sides, size = sides.shape
    systems, solutions = cupy.empty((count, size, size)), sides.copy()
    pointers = cupy.empty((1 + n_sides, count), np.uint64)
    statuses, failures = cupy.empty(count, np.int32), cupy.zeros(1, np.int32)
    _SOLVE.spread(
        "add_ridges",
        systems.size,
        matrices=matrices,
        ridges=ridges,
        matrix_cells=matrices.size,
        cells=systems.size,
        systems=systems,
    )
    _SOLVE.spread(
        "point_at_systems",
        count,
        systems=systems,
        solutions=solutions,
        sides=n_sides,
        pointers=pointers,
    )

    # The wrappers in cupyx copy the matrices and drop the statuses, so this calls cuSOLVER itself.
    cusolver, handle = cupy.cuda.cusolver, cupy.cuda.device.get_cusolver_handle()
    lower = cupy.cuda.cublas.CUBLAS_FILL_MODE_LOWER
    # potrs reports only bad arguments, and those make CuPy raise as well.
    argument_status = cupy.empty(1, np.int32)
    for first in range(0, count, _SOLVER_BATCH):
        batch = min(_SOLVER_BATCH, count - first)
        factors, *right_sides = (row[first:] for row in pointers)
        batch_statuses = statuses[first:]
        cusolver.dpotrfBatched(
            handle, lower, size, factors.data.ptr, size, batch_statuses.data.ptr, batch
        )
        for side in right_sides:
            cusolver.dpotrsBatched(
                handle,
                lower,
                size,
                1,
                factors.data.ptr,
                size,
                side.data.ptr,
                size,
                argument_status.data.ptr,
                batch,
            )
    _SOLVE.spread("count_failures", count, factors=systems, statuses=statuses, failures=failures)
    if int(failures[0]):
        raise np.linalg.LinAlgError("A local ridge system is not positive definite.")
    return solutions
