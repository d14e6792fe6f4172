"""What does `max_features` do? Fewer features a node make trees worse, but less alike.

A forest's squared error is about one tree's times the correlation between two trees' errors, so the
best setting lies where that product is least. All features is bagging. With very few, the trees
share a bias, and their errors grow alike again.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_friedman1

from gpuforest import RandomForestRegressor

FEATURES_TRIED = (10, 7, 5, 3, 2, 1)


def predictions_by_tree(model, X):
    """(trees, m). An exported tree's values are already divided by the number of trees."""
    trees = model.export_trees()["trees"]
    values = [tree["values"][tree["children_left"] < 0, 0] for tree in trees]
    return len(trees) * np.array(
        [v[leaves] for v, leaves in zip(values, model.apply(X).T, strict=True)]
    )


def main(rows=2000, trees=200):
    X, y = make_friedman1(rows, n_features=10, noise=3, random_state=0)
    X_test, truth = make_friedman1(rows, n_features=10, random_state=1)
    print(f"{'max_features':>12}{'one tree, MSE':>15}{'correlation':>13}{'forest, MSE':>13}")
    table = []
    for max_features in FEATURES_TRIED:
        model = RandomForestRegressor(trees, max_features=max_features, random_state=0).fit(X, y)
        errors = predictions_by_tree(model, X_test) - truth
        correlation = np.corrcoef(errors)[np.triu_indices(trees, 1)].mean()
        one_tree, forest = np.mean(errors**2), np.mean((model.predict(X_test) - truth) ** 2)
        print(f"{max_features:12}{one_tree:15.2f}{correlation:13.3f}{forest:13.2f}")
        table.append((one_tree, correlation, forest))
    return np.array(table)


def draw(table, path="decorrelation.png"):
    figure, axes = plt.subplots(1, 3, figsize=(9, 2.8), layout="constrained")
    titles = "One tree's error", "Correlation between trees", "The forest's error"
    for ax, title, values in zip(axes, titles, table.T, strict=True):
        ax.plot(FEATURES_TRIED, values, "o-")
        ax.set(title=title, xlabel="max_features", ylim=(0, 1.1 * values.max()))
    figure.savefig(path, dpi=100)
    print(f"Saved {path}")


if __name__ == "__main__":
    draw(main())
