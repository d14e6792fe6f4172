"""The method as dense NumPy, one query at a time. It shares no code with the package.

From a fitted model it takes only the leaves that `apply` reports and the keys of its trees.
`shares` (m, trees, n) is each training row's part of the query's leaf, all 0 if the tree does not
count.
"""

import numpy as np
from scipy.special import erfcx


def mix(key, value):
    x = (key ^ value * 0x9E3779B9) % 2**32
    x = (x ^ x >> 16) * 0x7FEB352D % 2**32
    x = (x ^ x >> 15) * 0x846CA68B % 2**32
    return x ^ x >> 16


def permutation(key, size):
    bits = size.bit_length() // 2
    highs = -(-size // 2**bits)
    index, pending = np.arange(size, dtype=np.uint64), np.ones(size, bool)
    while pending.any():
        high, low = divmod(index, 2**bits)
        for step in 0, 2, 4:
            low ^= mix(key + step, high) % 2**bits
            high = (high + (mix(key + step + 1, low) * highs >> 32)) % highs
        index = np.where(pending, high * 2**bits + low, index)
        pending = index >= size
    return ((index + (mix(key, 2**32 - 1) * size >> 32)) % size).astype(int)


def draws(model):
    """How often each row is drawn (trees, n), to choose splits and to fill leaves."""
    forest = model._on_host(model._model).first.forest
    clusters, n_clusters, bag_size, limits, n_splitting, *_ = forest.sampling
    clusters = clusters if clusters.size else np.arange(n_clusters)
    places = []
    for bag_key, sample_key, _ in forest.seeds.keys.tolist():
        place = permutation(bag_key, n_clusters) if bag_size else np.arange(n_clusters)
        within = np.append(
            permutation(sample_key, bag_size or n_clusters), np.full(n_clusters, n_clusters)
        )
        places.append(np.where(clusters >= 0, within[place][clusters], n_clusters))
    places = np.array(places)
    drawn = (places[:, :, None] < limits).sum(axis=2)
    return (
        (drawn * (places < n_splitting), drawn * (places >= n_splitting))
        if n_splitting
        else (drawn,) * 2
    )


def leaf_shares(model, X, queries=None):
    """`queries=None` means the training rows, out of bag."""
    choosing, filling = draws(model)
    homes = model.apply(X)
    landings = homes if queries is None else model.apply(queries)
    counts = (landings[:, :, None] == homes.T) * filling
    shares = counts / counts.sum(axis=2, keepdims=True)
    return shares * (choosing + filling == 0).T[:, :, None] if queries is None else shares


def forest_weights(shares, w):
    a = shares.sum(axis=1) * w
    return a / a.sum(axis=1, keepdims=True)


def standard_error(psi):
    """From the mean influence in each tree, NaN where the tree does not count."""
    pairs = psi.reshape(-1, 2)
    pairs = pairs[~np.isnan(pairs).any(axis=1)]
    pairs = pairs - pairs.mean()
    between, noise = np.mean(pairs.mean(axis=1) ** 2), np.mean((np.diff(pairs) / 2) ** 2)
    delta, s = between - noise, max(between, noise) * np.sqrt(2 / len(pairs))
    return np.sqrt(delta + s * np.sqrt(2 / np.pi) / erfcx(-delta / (s * np.sqrt(2)))) if s else 0.0


def local_fits(shares, w, X, y, queries, ridges=0.0, relative=True, t=None, errors=False):
    """Coefficients (m, columns) on (1, x) or (1, x, t, t x), and optionally their standard errors.

    `ridges` has one entry for each column after the first, in one row or one for each query.
    Features missing in a query get NaN.
    """
    filled = np.where(np.isnan(X), np.nanmean(X[w > 0], axis=0), X)
    thetas, stds = np.full((2, len(queries), (1 + X.shape[1]) * (1 if t is None else 2)), np.nan)
    for i, (a, query) in enumerate(zip(forest_weights(shares, w), queries, strict=True)):
        D = np.c_[np.ones(len(X)), filled - query]
        D = D if t is None else np.c_[D, t[:, None] * D]
        known = ~np.isnan(D[0])
        k = np.r_[0, np.broadcast_to(ridges, (len(queries), len(known) - 1))[i]][known]
        D = D[:, known]
        M = D.T @ (a[:, None] * D)
        inverse = np.linalg.inv(M + np.diag(k * np.diag(M) if relative else k))
        thetas[i, known] = theta = inverse @ D.T @ (a * y)
        if errors:
            counted = shares[i].any(axis=1)
            e = (D @ inverse).T * (y - D @ theta) * w / (shares[i, counted].mean(axis=0) @ w)
            stds[i, known] = list(map(standard_error, np.where(counted, e @ shares[i].T, np.nan)))
    return (thetas, stds) if errors else thetas


def two_stage_fits(shares, w, X, y, queries, T, Z, ridge):
    """Effects (m, k) of the columns of T with instruments Z, or T itself, and standard errors."""
    results = []
    for a, own, query in zip(forest_weights(shares, w), shares, queries, strict=True):
        d = np.c_[np.ones(len(X)), (X - query)[:, ~np.isnan(query)]]
        D, E = (np.hstack([d, *(f[:, None] * d for f in F.T)]) for F in (T, T if Z is None else Z))
        fitted = E @ np.linalg.solve(E.T * a @ E, E.T * a @ D)
        M, firsts = fitted.T * a @ fitted, slice(d.shape[1], None, d.shape[1])
        slopes = np.arange(len(M)) % d.shape[1] > 0
        inverse = np.linalg.inv(M + np.diag(ridge * M.diagonal() * slopes))
        theta = inverse @ (fitted.T * a @ y)
        e = (fitted @ inverse).T[firsts] * (y - D @ theta) * w / (own.mean(axis=0) @ w)
        results.append((theta[firsts], list(map(standard_error, e @ own.T))))
    return np.swapaxes(results, 0, 1)


def quantiles(A, A_oob, residuals, w, levels, slack):
    """What to add to the prediction (m, levels), with `slack` added to each calibrated level."""
    order = np.argsort(residuals)
    ranks = (np.cumsum(w[order]) - w[order] / 2)[np.argsort(order)] / w.sum()
    edges = np.sin(np.arange(49) * np.pi / 96) ** 2
    below = ranks[:, None] <= edges
    fell = [np.interp(rank, edges, a @ below) for rank, a in zip(ranks, A_oob, strict=True)]
    levels = np.quantile(fell, levels, weights=w, method="inverted_cdf")
    levels = np.clip(levels + slack, 1e-12, 1 - 1e-12)
    among_all = [np.interp(levels, a @ below, edges) for a in A]
    return np.quantile(residuals, among_all, weights=w, method="inverted_cdf")


def gain(labels, w, left):
    def term(rows):
        return ((w[rows] @ labels[rows]) ** 2).sum() / w[rows].sum()

    return term(left) + term(~left) - term(left | ~left)


def best_gain(X, labels, w, min_leaf, marks=()):
    """Over every cut of every column, with the missing rows on either side.

    For each mask in `marks`, a child needs `min_leaf` rows within it and as many outside.
    """
    lefts = [
        (x <= cut) | (np.isnan(x) & missing_left)
        for x in X.T
        for cut in [-np.inf, *np.unique(x)]
        for missing_left in (False, True)
    ]
    kinds = [True, *marks, *(~mark for mark in marks)]
    allowed = [
        left
        for left in lefts
        if all((side & kind).sum() >= min_leaf for side in (left, ~left) for kind in kinds)
    ]
    return max([0.0] + [gain(labels, w, left) for left in allowed])


def residual_labels(X, y, w):
    """(rows, 1): what the node's ridge regression leaves of y."""
    X, y = (a - np.average(a, axis=0, weights=w) for a in (X, y))
    moments = X.T * w @ X
    penalty = (0.003 + X.shape[1] / (2 * len(X))) * np.diag(moments.diagonal())
    return (y - X @ np.linalg.solve(moments + penalty, X.T * w @ y))[:, None]


def effect_labels(T, Z, y, w):
    """(rows, k): each row's influence on the node's effects of T, given the instruments Z, and
    for each instrument the rows above its mean. This is equation 8 of Athey, Tibshirani and Wager.
    """
    T, Z, y = (a - np.average(a, axis=0, weights=w) for a in (T, Z, y))
    inverse = np.linalg.inv(Z.T * w @ T)
    residuals = y - T @ inverse @ (Z.T * w @ y)
    return Z @ inverse.T * residuals[:, None], list((Z > 0).T)
