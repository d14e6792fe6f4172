"""Each Python library, set up to do the same job: one leaf size, the same features, no depth cap.

A contender maps a job and its data to {stage: function}. A function goes from host arrays to host
arrays. None of them computes out-of-bag extras unless its fit needs them.
"""

import copy
import math

import joblib
import numpy as np

from benchmarks.workloads import FIXED_RIDGE, QUANTILE_LEVELS

DEVICE_WEIGHT_QUERIES = 100_000


def features_tried(job):
    """How many features a node tries. grf's default is all of them up to 26, and 30 of 100."""
    root = math.sqrt(job.columns)
    rules = {"sqrt": int(root), "grf": min(math.ceil(root + 20), job.columns)}
    return rules.get(job.features) or int(job.features * job.columns)


def _tree_parameters(job):
    return {
        "n_estimators": job.trees,
        "min_samples_leaf": job.leaf,
        "max_features": features_tried(job),
        "max_depth": job.depth,
        "random_state": 0,
    }


def _random_forest(module, job):
    classify = job.model == "classifier"
    return module.RandomForestClassifier if classify else module.RandomForestRegressor


def _estimator_stages(model, problem):
    return {
        "fit": lambda: model.fit(problem.X, problem.y, *problem.factors, **problem.fit_arguments),
        "predict": lambda: model.predict(problem.queries),
        "predict_one": lambda: model.predict(problem.queries[:1]),
    }


def our_model(job):
    import gpuforest as library

    where = {"device": job.device, "max_memory": job.max_memory, "verbose": False}
    if job.model == "defaults":
        return library.LocalLinearForestRegressor(job.trees, random_state=0, **where)
    if job.model == "instrumental":
        return library.LocalLinearInstrumentalForest(job.trees, random_state=0, **where)
    if job.model in ("causal", "arms"):
        return library.LocalLinearCausalForest(job.trees, random_state=0, **where)
    if job.model in ("honest", "linear"):
        return library.LocalLinearForestRegressor(
            honest=job.model == "honest",
            split_rule="cart",
            ridge=FIXED_RIDGE,
            penalty="moment",
            linear_features="all",
            **_tree_parameters(job),
            **where,
        )
    return _random_forest(library, job)(**_tree_parameters(job), **where)


def gpuforest(job, problem):
    model, queries = our_model(job), problem.queries

    def weights_on_device():
        import cupy

        model.forest_weights(cupy.asarray(queries[:DEVICE_WEIGHT_QUERIES]))
        cupy.cuda.Device().synchronize()

    return _estimator_stages(model, problem) | {
        "predict_std": lambda: model.predict(queries, return_std=True)[0],
        "quantiles": lambda: model.predict_quantiles(queries, list(QUANTILE_LEVELS)),
        "weights": lambda: model.forest_weights(queries),
        "average_effect": lambda: model.average_treatment_effect(),
        "weights_on_device": weights_on_device,
    }


def sklearn(job, problem):
    from sklearn import ensemble

    model = _random_forest(ensemble, job)(n_jobs=-1, **_tree_parameters(job))
    # Starting its threads would cost it more than one row does.
    return _estimator_stages(model, problem) | {
        "predict_one": lambda: copy.copy(model).set_params(n_jobs=1).predict(problem.queries[:1])
    }


def sklearnex(job, problem):
    from sklearnex import ensemble

    model = _random_forest(ensemble, job)(n_jobs=-1, **_tree_parameters(job))
    return _estimator_stages(model, problem)


def catboost(job, problem):
    """With its defaults, whatever the job's trees."""
    from catboost import CatBoostRegressor

    return _estimator_stages(CatBoostRegressor(silent=True, allow_writing_files=False), problem)


def quantile_forest(job, problem):
    from quantile_forest import RandomForestQuantileRegressor

    model = RandomForestQuantileRegressor(n_jobs=-1, **_tree_parameters(job))
    return _estimator_stages(model, problem) | {
        "quantiles": lambda: model.predict(problem.queries, quantiles=list(QUANTILE_LEVELS))
    }


def xgboost(job, problem):
    import xgboost as library

    device = "cpu" if job.device == "auto" else job.device
    if device != "cpu" and not library.build_info()["USE_CUDA"]:
        raise RuntimeError("this XGBoost has no CUDA, and would fall back to the CPU")
    if job.model == "classifier":
        raise ValueError("XGBoost grows a tree for each class, which is another job")
    model = library.XGBRegressor(
        n_estimators=1,
        num_parallel_tree=job.trees,
        learning_rate=1,
        subsample=0.632,
        reg_lambda=0,
        min_child_weight=job.leaf,
        colsample_bynode=features_tried(job) / job.columns,
        max_depth=job.depth or 0,
        max_leaves=job.rows,
        # On the CPU its default cache takes gigabytes, and makes the same deep trees more slowly.
        max_cached_hist_node=256 if device == "cpu" else None,
        n_jobs=joblib.cpu_count(),
        device=device,
    )
    return _estimator_stages(model, problem)


def cuml(job, problem):
    from cuml import ensemble

    parameters = _tree_parameters(job) | {"max_depth": job.depth or 64}  # It wants a number.
    model = _random_forest(ensemble, job)(output_type="numpy", **parameters)
    return _estimator_stages(model, problem)


def ydf(job, problem):
    import ydf as library

    library.verbose(0)
    classify, threads = job.model == "classifier", joblib.cpu_count()
    learner = library.RandomForestLearner(
        label="y",
        task=library.Task.CLASSIFICATION if classify else library.Task.REGRESSION,
        num_trees=job.trees,
        min_examples=job.leaf,
        num_candidate_attributes=features_tried(job),
        max_depth=job.depth + 1 if job.depth else -1,  # Its root has depth 1.
        compute_oob_performances=False,
        num_threads=threads,
    )
    model = None

    def fit():
        nonlocal model
        model = learner.train({"X": problem.X, "y": problem.y})

    def predict(queries):
        output = model.predict({"X": queries}, num_threads=threads)
        return np.array(model.label_classes(), int)[output.argmax(axis=1)] if classify else output

    return {
        "fit": fit,
        "predict": lambda: predict(problem.queries),
        "predict_one": lambda: predict(problem.queries[:1]),
    }


CONTENDERS = {
    contender.__name__: contender
    for contender in (gpuforest, sklearn, sklearnex, catboost, quantile_forest, xgboost, cuml, ydf)
} | {"gpuforest-cpu": lambda job, problem: gpuforest(job.but(device="cpu"), problem)}
