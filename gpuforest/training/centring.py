"""Expected values given x, out of bag, by which a causal forest centres its columns."""

from gpuforest.backends.layout import Array
from gpuforest.backends.runtime import Runtime
from gpuforest.data.dataset import Dataset
from gpuforest.local.equation import Equation
from gpuforest.training.outliers import tame_outcomes
from gpuforest.training.settings import LocalSettings, Settings
from gpuforest.training.train import train

# As in grf, a forest that only centres has a quarter of the trees: its errors enter at second
# order.
_TREE_SHARE, _FEWEST_TREES = 4, 32


def expected(
    runtime: Runtime, data: Dataset, target: Array, n_trees: int, seed: int, linear: bool
) -> Array:
    """To centre a forest of `n_trees`. Unless `linear`, it keeps to the target's range."""
    local = LocalSettings(linear_features="auto" if linear else [])
    settings = Settings(max(_FEWEST_TREES, n_trees // _TREE_SHARE), seed, local=local)
    # Wild values are left out: spread over their neighbours, they would make those wild too.
    tame = tame_outcomes(runtime, data, Equation(target[:, None]), settings)
    forest = train(runtime, data, Equation(tame), settings)
    means = forest.predict_oob(runtime)[:, 0]
    return runtime.xp.where(runtime.xp.isnan(means), target.mean(), means)


def expected_outcome(
    runtime: Runtime, data: Dataset, y: Array, t: Array, propensity: Array, n_trees: int, seed: int
) -> Array:
    """The treatment's rough share of y is centred by the propensity itself. An error in the
    propensity is then in both centrings and cancels, where it would shrink the effects.
    """
    centred, outcome = data.keep(runtime, t - propensity), data.keep(runtime, y)
    spread = float((centred**2).sum())
    rough = float((centred * (outcome - outcome.mean())).sum()) / spread if spread else 0.0
    return expected(runtime, data, y - rough * t, n_trees, seed, linear=True) + rough * propensity
