"""A random forest as scikit-learn's own estimators."""

from inspect import signature
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from gpuforest.exports.trees import Tree


def _made(kind: type, parameters: dict[str, Any]) -> Any:
    known = signature(kind).parameters
    # Exported trees compare numbers, whatever the columns were.
    shared = known.keys() & parameters.keys() - {"categorical_features"}
    return kind(**{name: parameters[name] for name in shared})


def _fitted_state(model: Any, columns: int) -> dict[str, Any]:
    """What `fit` leaves in a model, private attributes included, for a table of plain numbers."""
    before = set(vars(model))
    after = vars(model.fit(np.zeros((1, columns)), [0]))
    return {name: after[name] for name in after.keys() - before - {"max_features_"}}


def unfitted_tree(parameters: dict[str, Any], classes: bool) -> Any:
    kind = DecisionTreeClassifier if classes else DecisionTreeRegressor
    return _made(kind, parameters | {"class_weight": None, "random_state": None})


def fitted_trees(forest: Any, trees: list[Tree]) -> list[Any]:
    """scikit-learn builds a tree from arrays only in unpickling, so this follows a small one's."""
    state = _fitted_state(DecisionTreeRegressor(), forest.n_features_in_)
    build, (columns, _, _, *categories), blank = state["tree_"].__reduce__()
    classes = is_classifier(forest)
    outputs = forest.n_outputs_
    parameters = forest.get_params(deep=False)
    counts = np.array(np.atleast_1d(forest.n_classes_) if classes else [1] * outputs, np.intp)
    is_class, estimators = np.arange(counts.max()) < counts[:, None], []
    for tree in trees:
        nodes = np.zeros(len(tree.left), blank["nodes"].dtype)
        nodes[tree.left < 0] = blank["nodes"]
        nodes["left_child"], nodes["right_child"] = tree.left, tree.right
        nodes["feature"], nodes["threshold"] = tree.columns, tree.thresholds
        nodes["n_node_samples"], nodes["weighted_n_node_samples"] = tree.rows, tree.weights
        nodes["impurity"] = tree.impurities / outputs
        nodes["missing_go_to_left"] = tree.missing_left
        values = np.zeros((len(nodes), *is_class.shape))
        values[:, is_class] = tree.values

        estimator = unfitted_tree(parameters, classes)
        vars(estimator).update(state, random_state=tree.key, n_outputs_=outputs)
        estimator.tree_ = build(columns, counts, outputs, *categories)
        sizes = {"max_depth": int(tree.depths.max()), "node_count": len(nodes)}
        estimator.tree_.__setstate__(sizes | {"nodes": nodes, "values": values})
        if classes:  # within a forest, a tree knows the classes by their numbers
            numbers = [np.arange(count, dtype=np.float64) for count in counts]
            estimator.classes_, estimator.n_classes_ = (
                (numbers, counts) if outputs > 1 else (numbers[0], counts[0])
            )
        estimators.append(estimator)
    return estimators


def fitted_forest(forest: Any, estimators: list[Any]) -> Any:
    kind = RandomForestClassifier if is_classifier(forest) else RandomForestRegressor
    own = {"n_estimators": len(estimators), "verbose": 0, "warm_start": False}
    theirs = _made(kind, forest.get_params(deep=False) | own)
    vars(theirs).update(_fitted_state(RandomForestRegressor(1), forest.n_features_in_))
    theirs.estimators_, theirs.estimator_ = estimators, forest.estimator
    shared = ("n_features_in_", "feature_names_in_", "n_outputs_", "classes_", "n_classes_")
    vars(theirs).update({name: vars(forest)[name] for name in shared if name in vars(forest)})
    return theirs
