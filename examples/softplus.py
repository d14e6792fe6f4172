"""Why fit a line locally? A random forest flattens a trend at the edge of the data.

The opening example of Friedberg, Tibshirani, Athey and Wager: y = log(1 + exp(6 x₁)) + noise, among
19 features that do not matter. Both forests are honest, and every fit is out of bag.
"""

import matplotlib.pyplot as plt
import numpy as np

from gpuforest import LocalLinearForestRegressor, RandomForestRegressor


def main(path="softplus.png", trees=2000):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (500, 20))
    X = X[np.argsort(X[:, 0])]
    x, truth = X[:, 0], np.logaddexp(0, 6 * X[:, 0])
    y = truth + rng.standard_normal(len(X))
    models = {
        "Random forest": RandomForestRegressor(trees, honest=True, random_state=0),
        "Local linear forest": LocalLinearForestRegressor(trees, honest=True, random_state=0),
    }

    figure, axes = plt.subplots(1, 2, figsize=(8, 3.2), sharey=True, layout="constrained")
    biases = {}
    for ax, colour, (name, model) in zip(axes, ("C1", "C0"), models.items(), strict=True):
        fit, (low, high) = model.fit(X, y).predict_oob(), model.confidence_interval().T
        biases[name] = np.mean((fit - truth)[x > 0.9])
        print(f"{name}: mean error {biases[name]:+.2f} where x₁ > 0.9")
        ax.plot(x, truth, "k--", linewidth=1, label="true mean", zorder=3)
        ax.plot(x, fit, ".", color=colour, markersize=3, label="out-of-bag fit")
        ax.fill_between(x, low, high, color=colour, alpha=0.25, linewidth=0, label="95% interval")
        ax.set(title=name, xlabel="$x_1$", xticks=[-1, -0.5, 0, 0.5, 1])
        ax.spines[["top", "right"]].set_visible(False)
        ax.legend(frameon=False, loc="upper left")
    axes[0].set_ylabel("$y$")
    figure.savefig(path, dpi=100)
    print(f"Saved {path}")
    return biases


if __name__ == "__main__":
    main()
