"""The search for a split rule, an additive model's share and a leaf size.

One pilot forest for each candidate is read at several leaf sizes. A pilot has few trees, which
flatters large leaves, so its error is extrapolated in 1/trees from half of the pilot and all of it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gpuforest.backends.layout import Sampling
from gpuforest.backends.runtime import refuse_beyond
from gpuforest.forest.growing import ForestSpec, grow_forest
from gpuforest.forest.sampling import Stream, make_sampling, tree_keys
from gpuforest.local.equation import residual_splits
from gpuforest.local.systems import SWITCHED_OFF, Penalty
from gpuforest.training.out_of_bag import OutOfBagFits
from gpuforest.training.penalty import measure_slopes, penalty_shape, with_ridges
from gpuforest.training.settings import Settings
from gpuforest.training.tuning import SPARED, Tuner

# Coarser than the final forest's, since a pilot needs only the least error, not where it is.
_RIDGES = (1e-5, 1e-3, 0.01, 0.05, 0.25, 1.5, 20.0)
_SHAPE_ROWS = 512
_FIRST_SIZE, _LARGE_LEAF = 5, 400
_SMALL_TABLE = 2**15  # on a larger one, where small leaves are dear, the search starts higher
# Rows times trees that cost next to nothing, and the trees that count for a tuning row otherwise.
_FREE_ROWS, _ENOUGH_TREES, _FEWEST_TREES = 2**16, 16, 8
_MOST_ROWS = 2**18  # in a pilot tree
# A pilot's leaf size serves trees of up to so many times its rows. Beyond that it grows with the
# root of the rows, as the best size does for a smooth function of four columns.
_SAME_LEAVES = 2
# Subtrees of at least this share of a size are as large, on average, as leaves grown to that size.
_WIDENED = 0.7
# A later rule wins unless it is worse by this share of the error, plus a standard error.
_TIE = 0.005
# Where leaves this large are best, errors are nearly all noise, and so is a small lead of one pilot
# over another. An additive model must then win by so many standard errors.
NOISY_LEAF, _NOISY_MARGIN = 45, 2
# Without its main effects an interaction is hard to find, and its bias then escapes the intervals.
# So an honest forest takes the additive model only for this gain, plus so many standard errors.
_HONEST_MARGIN = 0.02, 1


class Candidate(NamedTuple):
    rule: str
    tuner: Tuner  # whose model's y is what the additive model leaves
    spec: ForestSpec


def choose_trees(
    candidate: Callable[[str, float], Candidate],
    rules: tuple[str, ...],
    shares: tuple[float, ...],
    sizes: tuple[int, ...],
    settings: Settings,
) -> tuple[Candidate, np.ndarray]:
    """The best ``candidate(rule, share)``, with the best of the leaf `sizes`. With it comes
    the forecast of each tuning row's error, if any pilot was needed.

    Rules are compared at the first share, and the last wins ties. The other shares take the winner,
    but for a share of 1: it leaves no common trend for residual splits to remove.
    """
    chosen = candidate(rules[0], shares[0])
    tuner, rows = chosen.tuner, len(chosen.spec.training.X_binned)
    sizes = tuple(size for size in sizes if size == sizes[0] or 2 * size <= rows)
    if len(rules) == len(shares) == len(sizes) == 1:
        return chosen, np.empty(0)

    small = rows <= _SMALL_TABLE
    first_size = sizes[np.searchsorted(sizes[:-1], _FIRST_SIZE if small else NOISY_LEAF)]
    # Where the tuning rows are left out every tree counts for them, and otherwise about half do.
    spared = _without_tuning_rows(tuner, chosen.spec.sampling, rows)
    wanted = max(_FREE_ROWS // rows, _ENOUGH_TREES * (1 if spared else 2))
    n_trees = settings.trees(rows, first_size)
    counting = min(wanted, max(_FEWEST_TREES, n_trees // (2 if small and not spared else 8)))
    keys = tree_keys(settings.seed, Stream.PILOT, counting * (1 if spared else 2))

    drawn = int(chosen.spec.sampling.limits[0]) / int(spared.limits[0]) if spared else 1
    growth = math.sqrt(max(1, drawn / _SAME_LEAVES)) if len(sizes) > 1 else 1

    def extrapolation(size: int) -> float:
        return max(0.0, 1 - counting / (settings.trees(rows, size) / 2))

    def fly(own: Candidate, start: int, rival: _Flight | None = None) -> _Flight:
        spec = replace(own.spec, sampling=spared or own.spec.sampling)
        pilot = _Pilot(own._replace(spec=spec), keys, sizes, extrapolation)
        size = pilot.descend(start, rival)
        leaf = round(growth * pilot.blended_size())
        sized = own._replace(spec=own.spec.with_rules(min_samples_leaf=leaf))
        return _Flight(sized, size, pilot.errors(size), pilot.penalties[size])

    # The last share leaves the least signal, so its pilot is the cheapest, and may spare the others
    # their small leaves. On a small table those cost too little for that to matter.
    scout = None if small or len(shares) == 1 else fly(candidate(rules[0], shares[-1]), first_size)
    best = flight = fly(chosen, first_size, scout)
    # Residual splits look past the trends, which an additive model that far ahead has taken out.
    outrun = scout and scout.outruns(best.errors) and not settings.honesty_fraction
    for rule in () if outrun else rules[1:]:
        flight = fly(candidate(rule, shares[0]), max(first_size, best.size), scout)
        if not tuner.worse(flight.errors, best.errors, _TIE, 1):
            best = flight
    noisy = best.size >= NOISY_LEAF
    margin = _HONEST_MARGIN if settings.honesty_fraction else (0, _NOISY_MARGIN * noisy)
    # Each share leaves less signal than the last, for larger leaves. Only the last could have a
    # lead that shows through much noise.
    for share in shares[1:][-1 if noisy or (scout and scout.outruns(best.errors)) else 0 :]:
        if scout and share == shares[-1]:
            flight = scout
        else:
            rule = rules[0] if share == 1 else best.candidate.rule
            flight = fly(candidate(rule, share), max(first_size, flight.size))
        if tuner.worse(best.errors, flight.errors, *margin):
            best = flight
    spec, used = best.candidate.spec, np.flatnonzero(best.penalty.shares < SWITCHED_OFF)
    if best.candidate.rule == "residual" and not small and used.size:
        # Nodes need not regress on what the local fits will not.
        columns = spec.training.equation.columns.take(tuner.runtime.backend.asarray(used), axis=1)
        spec = spec.with_equation(residual_splits(tuner.runtime, columns))
    return best.candidate._replace(spec=spec), best.errors


class _Flight(NamedTuple):
    candidate: Candidate
    size: int  # the best of those that were read
    errors: np.ndarray
    penalty: Penalty

    def outruns(self, errors: np.ndarray) -> bool:
        """Whether it is surely ahead, with leaves so large that smaller ones would find little."""
        tuner = self.candidate.tuner
        return self.size >= NOISY_LEAF and tuner.worse(errors, self.errors, 0, _NOISY_MARGIN)


@dataclass
class _Pilot:
    candidate: Candidate
    keys: np.ndarray
    sizes: tuple[int, ...]
    # For a size, the share of the fall from half of the pilot's trees to all that the real forest
    # adds again.
    extrapolation: Callable[[int], float]
    tried: dict[int, np.ndarray] = field(default_factory=dict)
    penalties: dict[int, Penalty] = field(default_factory=dict)
    fits: OutOfBagFits | None = None
    leaf: int = 0  # that the trees of `fits` were grown to

    @property
    def tuner(self) -> Tuner:
        return self.candidate.tuner

    def _read_at(self, size: int) -> OutOfBagFits:
        """Most of a tree's time goes to its smallest nodes, so those are grown only if need be."""
        if self.fits is None or size < self.leaf:
            self.fits, place = None, self.sizes.index(size)
            self.leaf = self.sizes[place - 1 if size > _FIRST_SIZE and place else 0]
            self.fits = self._grow()
        return self.fits.widen(math.ceil(_WIDENED * size))

    def _grow(self) -> OutOfBagFits:
        runtime, spec = self.tuner.runtime, self.candidate.spec
        forest, _ = grow_forest(runtime, spec.with_rules(min_samples_leaf=self.leaf), self.keys)
        cure = "Raise max_memory, or give min_samples_leaf and split_rule."
        # Unlike a model's, a pilot's trees are scratch. They may take half of the memory.
        trees = forest.trees.splits.nbytes
        refuse_beyond(runtime.memory, 2 * trees, "Tuning's pilot trees", cure)
        runtime = replace(runtime, max_memory=runtime.memory - trees)
        if forest.leaves_bytes > runtime.cache_memory:
            forest.leaves = None
        return OutOfBagFits.of(runtime, self.tuner.model, forest, self.tuner.rows)

    def errors(self, size: int) -> np.ndarray:
        """Each tuning row's forecast squared error in the real forest, at the best ridge."""
        if size in self.tried:
            return self.tried[size]
        tuner, fits, extrapolation = self.tuner, self._read_at(size), self.extrapolation(size)
        penalties = with_ridges(
            tuner, penalty_shape(tuner, measure_slopes(tuner, fits, _SHAPE_ROWS)), _RIDGES
        )
        residuals = tuner.residuals(fits, penalties)
        errors, half = residuals**2, replace(fits, n_trees=fits.n_trees // 2)
        best = tuner.best(errors)
        if extrapolation and size >= NOISY_LEAF:
            # Fits are nearly linear in such trees. The fall is then the square of how far the fit
            # moves, which is free of y's noise.
            fall = (tuner.residuals(half, [penalties[best]])[0] - residuals[best]) ** 2
            errors = errors - extrapolation * fall
        elif extrapolation:
            halved = tuner.errors(half, penalties)
            errors = errors - extrapolation * (halved[tuner.best(halved)] - errors[best])
        tuner.record("pilot", self.candidate.rule, size, penalties, errors)
        self.tried[size], self.penalties[size] = errors[best], penalties[best]
        return errors[best]

    def descend(self, start: int, rival: _Flight | None) -> int:
        """The best size around `start`. A walk ends where the error is worse beyond its noise, or
        where it would take new trees that hold little promise.
        """
        tuner, sizes, best, place = self.tuner, self.sizes, start, self.sizes.index(start)
        self.errors(start)
        for walk in (sizes[place + 1 :], sizes[:place][::-1]):
            for size in walk:
                if size < self.leaf and not self._promises(best, rival):
                    break
                excess = self.errors(size) - self.errors(best)
                if tuner.mean(excess) < 0:
                    best = size
                elif not tuner.mean(excess) < tuner.standard_error(excess):
                    break
            if best != start:
                break
        return best

    def _promises(self, best: int, rival: _Flight | None) -> bool:
        """Whether smaller leaves may win: the error still falls plainly at the smallest so far, or
        something rare is missed.
        """
        tuner, errors = self.tuner, self.errors(best)
        if rival and rival.outruns(errors):
            return False
        larger = self.errors(self.sizes[self.sizes.index(self.leaf) + 1])
        falls = best == self.leaf and tuner.worse(larger, errors, _TIE, 1)
        return falls or tuner.finds_misses(errors)

    def blended_size(self) -> int:
        """Sizes that are about as good are averaged, which steadies the choice and refines it.

        Large leaves fall short of their forecast, so a smaller size also counts for
        as much as it is within the forecasts' noise.
        """
        tuner, sizes = self.tuner, np.array(list(self.tried))
        support = tuner.support(np.array(list(self.tried.values())))
        best = sizes[support.argmax()]
        for place in np.flatnonzero((sizes < best) & (best >= _LARGE_LEAF)):
            excess = self.tried[sizes[place]] - self.tried[best]
            if (noise := tuner.standard_error(excess)) > 0:
                support[place] = max(
                    support[place], np.exp(-((tuner.mean(excess) / noise) ** 2) / 2)
                )
        return round(math.exp(np.average(np.log(sizes), weights=support)))


def _without_tuning_rows(tuner: Tuner, sampling: Sampling, rows: int) -> Sampling | None:
    """`sampling` over the clusters that hold no tuning row, if those are nearly all."""
    backend, xp = tuner.runtime.backend, tuner.runtime.xp
    if SPARED * len(tuner.rows) > rows:
        return None
    clusters = sampling.clusters if sampling.clusters.size else xp.arange(rows, dtype=np.int32)
    kept = xp.ones(sampling.n_clusters + 1, bool)  # the last place is that of cluster -1
    kept[clusters[tuner.rows]], kept[-1] = False, False
    counts = xp.cumsum(kept)
    numbers = xp.where(kept, counts - 1, -1).astype(np.int32)
    count, drawn = int(counts[-1]), int(sampling.limits[0])
    if SPARED * (sampling.n_clusters - count) > sampling.n_clusters:
        return None
    bag_size = count // 2 if sampling.bag_size else 0
    most = _MOST_ROWS * sampling.n_clusters // max(rows, sampling.n_clusters)
    size = min(drawn, most, bag_size or count)
    n_splitting = size * sampling.n_splitting // drawn
    return make_sampling(backend, numbers[clusters], count, [size], bag_size, n_splitting)
