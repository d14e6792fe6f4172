"""Walks over each query's neighbours: its row of A, its moments, and the trees' influences."""

import numpy as np

from gpuforest.backends.cpu.gram import Gram, add_rows, centred_dot, prefetch_row, take_sums
from gpuforest.backends.cpu.jit import inline, int64, kernel
from gpuforest.backends.cpu.lanes import (
    HALF,
    count_ones,
    load_half,
    load_half_guarded,
    lowest_one,
    prefetch,
    store,
)
from gpuforest.backends.layout import Array, LocalData, Neighbourhoods, Summaries

# Neighbours recur across trees. `moments` merges them in a list of this length, found through a
# direct-mapped table of RECENT slots; a collision only costs a row being listed twice.
LISTED = 2**14
RECENT = 2**17


@inline
def _find_spans(neighbourhoods: Neighbourhoods, query: int, spans: Array) -> None:
    """Read where the query's leaves begin and end in one sweep, so that the misses overlap."""
    found, leaves = neighbourhoods
    for tree in range(found.shape[1]):
        leaf = found[query, tree]
        begin, end = (leaves.begins[leaf], leaves.ends[leaf]) if leaf >= 0 else (0, 0)
        spans[tree, 0], spans[tree, 1] = begin, end
        prefetch(leaves.members, begin)


@inline
def _summary(neighbourhoods: Neighbourhoods, summaries: Summaries, query: int, tree: int) -> int:
    leaf = neighbourhoods.found[query, tree]
    return summaries.index[leaf] if summaries.index.size and leaf >= 0 else -1


@kernel
def weight_rows(
    neighbourhoods: Neighbourhoods,
    weights: Array,
    columns: Array,
    spans: Array,
    marks: Array,
    marked_words: Array,
    word_starts: Array,
    data: Array,
    indices: Array,
    indptr: Array,
) -> None:
    """Neighbours set bits in `marks`, which sorts them; a bit's rank is then its place in the row.

    `marked_words` has a bit for each word of `marks`, so that long empty stretches are skipped.
    """
    members = neighbourhoods.leaves.members
    written = 0
    for query in range(len(indptr) - 1):
        _find_spans(neighbourhoods, query, spans)
        for tree in range(len(spans)):
            for position in range(spans[tree, 0], spans[tree, 1]):
                row = np.uint32(members[np.uint64(position)])
                column = int64(np.uint32(columns[row]) if columns.size else row)
                marks[column >> 6] |= 1 << (column & 63)
                marked_words[column >> 12] |= 1 << ((column >> 6) & 63)

        for group in range(len(marked_words)):
            words, marked_words[group] = marked_words[group], 0
            while words:
                word = group * 64 + lowest_one(words)
                words ^= 1 << (word & 63)
                word_starts[word], remaining = written, marks[word]
                while remaining:
                    bit = lowest_one(remaining)
                    indices[written], data[written] = word * 64 + bit, 0.0
                    written += 1
                    remaining ^= 1 << bit

        mass = 0.0
        for tree in range(len(spans)):
            share = 1.0 / max(1, spans[tree, 1] - spans[tree, 0])
            for position in range(spans[tree, 0], spans[tree, 1]):
                row = np.uint32(members[np.uint64(position)])
                column = int64(np.uint32(columns[row]) if columns.size else row)
                rank = count_ones(marks[column >> 6] & ~(-1 << (column & 63)))
                weight = share * weights[row] if weights.size else share
                data[np.uint64(word_starts[column >> 6] + rank)] += weight
                mass += weight
        for position in range(indptr[query], written):
            data[position] /= mass
            marks[indices[position] >> 6] = 0
        indptr[query + 1] = written


@inline
def _add_listed(gram: Gram, count: int, data: LocalData) -> None:
    if data.weights.size:
        for index in range(count):
            gram.weights[index] *= data.weights[gram.rows[index]]
    add_rows(gram, count, data.linear, data.y)


@inline
def _add_summaries(
    neighbourhoods: Neighbourhoods, summaries: Summaries, query: int, gram: Gram, scatter: Array
) -> None:
    """Add their means to `gram`, as weighted rows, and sum their triangles in `scatter`."""
    cells, trees = summaries.scatters.shape[1], neighbourhoods.found.shape[1]
    scatter.fill(0)
    for first in range(0, trees, LISTED):
        count = 0
        for tree in range(first, min(trees, first + LISTED)):
            summary = _summary(neighbourhoods, summaries, query, tree)
            if summary >= 0:
                gram.rows[count], gram.weights[count] = summary, summaries.masses[summary]
                count += 1
        for index in range(count):
            start, ahead = int64(gram.rows[index]) * cells, int64(gram.rows[index + 2]) * cells
            for cell in range(0, cells, HALF):
                prefetch(summaries.scatters, ahead + cell)
                addend = load_half_guarded(summaries.scatters, start + cell)
                store(scatter, cell, load_half(scatter, cell) + addend)
        # The means end with y, so what is given as y falls past v, where nothing reads it.
        add_rows(gram, count, summaries.means, summaries.masses)


@inline
def _add_triangle(scatter: Array, matrix: Array) -> None:
    cell = 0
    for i in range(1, len(matrix)):
        for j in range(1, i + 1):
            matrix[i, j] = matrix[j, i] = matrix[i, j] + scatter[cell]
            cell += 1


@kernel
def moments(
    neighbourhoods: Neighbourhoods,
    summaries: Summaries,
    data: LocalData,
    origins: Array,
    spans: Array,
    recent: Array,
    gram: Gram,
    scatter: Array,
    matrices: Array,
) -> None:
    members, rows, weights = neighbourhoods.leaves.members, gram.rows, gram.weights
    width = matrices.shape[1]
    for query in range(len(origins)):
        _find_spans(neighbourhoods, query, spans)
        for i in range(origins.shape[1]):
            gram.origin[i] = origins[query, i]
        count = 0
        for tree in range(len(spans)):
            begin, end = spans[tree, 0], spans[tree, 1]
            if begin == end or _summary(neighbourhoods, summaries, query, tree) >= 0:
                continue
            share = 1.0 / (end - begin)
            for position in range(begin, end):
                if count == LISTED:
                    _add_listed(gram, count, data)
                    count = 0
                # A stale slot cannot name this row, so the table is never cleared.
                row = np.uint32(members[np.uint64(position)])
                slot = recent[row & (RECENT - 1)]
                is_new = int64((slot >= count) | (rows[slot] != row))
                rows[np.uint64(count)], weights[np.uint64(count)] = row, 0.0
                place = np.uint16(slot + ((count - slot) & -is_new))
                recent[row & (RECENT - 1)] = place
                weights[place] += share
                count += is_new
        _add_listed(gram, count, data)
        if summaries.index.size:
            _add_summaries(neighbourhoods, summaries, query, gram, scatter)
        take_sums(gram, width, matrices, query * width * width)
        # Even zeros make the matrix symmetric to the last bit, whatever else is in the batch.
        _add_triangle(scatter, matrices[query])


@kernel
def influences(
    neighbourhoods: Neighbourhoods,
    summaries: Summaries,
    data: LocalData,
    origins: Array,
    directions: Array,
    residuals: Array,
    spans: Array,
    padded: Array,
    means: Array,
) -> None:
    """`padded` holds a query's origin, residual and directions for x alone, then zeros."""
    members, (linear, y, weights) = neighbourhoods.leaves.members, data
    features, stride, n_directions = linear.shape[1], padded.shape[1], directions.shape[1]
    for query in range(len(origins)):
        _find_spans(neighbourhoods, query, spans)
        origin, residual, direction = origins[query], residuals[query], directions[query]
        for j in range(features):
            padded[0, j], padded[1, j] = origin[j], residual[j + 1]
            for r in range(n_directions):
                padded[2 + r, j] = direction[r, j + 1]

        for tree in range(len(spans)):
            begin, end = spans[tree, 0], spans[tree, 1]
            if tree + 4 < len(spans):
                ahead = spans[tree + 4, 0]
                for position in range(ahead, min(ahead + 8, spans[tree + 4, 1])):
                    prefetch_row(linear, y, int64(members[position]))
            if begin == end:
                continue
            summary = _summary(neighbourhoods, summaries, query, tree)
            if summary >= 0:
                for r in range(n_directions):
                    means[query, r, tree] = _summary_influence(
                        summaries, summary, origin, direction[r], residual
                    )
                continue
            for position in range(begin, end):
                row = int64(np.uint32(members[position]))
                outcome = y[row] - origin[features]
                error = (
                    residual[0] + residual[-1] * outcome + centred_dot(linear, row, padded, stride)
                )
                error *= (weights[row] if weights.size else 1.0) / (end - begin)
                for r in range(n_directions):
                    lever = direction[r, 0] + direction[r, -1] * outcome
                    lever += centred_dot(linear, row, padded, (2 + r) * stride)
                    means[query, r, tree] += lever * error


@inline
def _summary_influence(
    summaries: Summaries, summary: int, origin: Array, direction: Array, residual: Array
) -> float:
    lever, error, scatter = direction[0], residual[0], 0.0
    for i in range(1, len(direction)):
        u = summaries.means[summary, i - 1] - origin[i - 1]
        lever += direction[i] * u
        error += residual[i] * u
        for j in range(1, i + 1):
            both = direction[i] * residual[j] + (j < i) * direction[j] * residual[i]
            scatter += summaries.scatters[summary, i * (i - 1) // 2 + j - 1] * both
    return summaries.masses[summary] * lever * error + scatter
