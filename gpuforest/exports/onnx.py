"""A random forest as an ONNX graph."""

from typing import Any

import numpy as np
from onnx.helper import make_attribute
from skl2onnx import to_onnx
from sklearn.base import is_classifier

from gpuforest.exports.trees import NotExportable


def graph(forest: Any) -> Any:
    """From scikit-learn's forest. Left to itself, skl2onnx sends every missing value right."""
    if forest.n_outputs_ > 1:
        raise NotExportable("Only a forest of one output goes to ONNX. Use `as_treelite`.")
    row = np.zeros((1, forest.n_features_in_), np.float32)
    model = to_onnx(forest, row, options={"zipmap": False} if is_classifier(forest) else None)
    (ensemble,) = (node for node in model.graph.node if node.op_type.startswith("TreeEnsemble"))
    fields = {field.name: field for field in ensemble.attribute}
    sides = [tree.tree_.missing_go_to_left.tolist() for tree in forest.estimators_]
    nodes = zip(fields["nodes_treeids"].ints, fields["nodes_nodeids"].ints, strict=True)
    name = "nodes_missing_value_tracks_true"
    fields[name].CopyFrom(make_attribute(name, [sides[tree][node] for tree, node in nodes]))
    return model
