"""Saved, pickled and exported models, and files that cannot be trusted."""

import copy
import functools
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuforest
from tests.common import assert_same, every_kind, fit, make, messy, outputs, smooth

RELEASED = Path(__file__).parents[1] / "fixtures/models"
FORMAT_1 = RELEASED / "format1"
QUERIES = pd.read_csv(FORMAT_1 / "queries.csv")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gpuforest"


@every_kind
def test_every_method_survives_a_round_trip(kind, path):
    X, y, arguments = messy()
    model = fit(make(kind, honest=True) if kind == "local" else make(kind), X, y, **arguments)
    expected = outputs(model, X)
    model.save(path)
    pickled = pickle.loads(pickle.dumps(model, protocol=5))
    for twin in (gpuforest.load(path, "cpu"), pickled, copy.deepcopy(model)):
        assert_same(outputs(twin, X), expected)
        assert twin.get_params() == model.get_params()
        for name in (name for name in vars(model) if name.endswith("_")):
            np.testing.assert_equal(getattr(twin, name), getattr(model, name), name)


@pytest.mark.parametrize("kind", ["regressor", "local"])
def test_quantiles_cost_nothing_again_after_loading(kind, path, monkeypatch):
    X, y, arguments = messy()
    model = make(kind).fit(X, y, **arguments)
    expected = model.prediction_interval(X), model.prediction_interval()
    model.save(path)
    monkeypatch.delattr("gpuforest.training.spread._grow_spreads")
    for twin in (gpuforest.load(path, "cpu"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_equal((twin.prediction_interval(X), twin.prediction_interval()), expected)


def test_several_outputs_text_labels_and_odd_parameters_survive(path):
    X, y = smooth()
    odd = {"random_state": np.random.RandomState(0), "max_depth": np.int64(4), "honest": True}
    for model in (
        make("regressor", 40, oob_score=lambda *_: 0.5, **odd).fit(X, np.c_[y, -y]),
        make("classifier", class_weight={"é": 2}).fit(X, pd.Series(np.where(y > 1, "é", "ß"))),
    ):
        model.save(path)
        np.testing.assert_array_equal(gpuforest.load(path, "cpu").predict(X), model.predict(X))


@pytest.mark.parametrize(
    "answers", sorted(RELEASED.glob("*/*.npz")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_released_formats_open_on_either_device(answers, device):
    model = gpuforest.load(answers.with_suffix(".gpuforest"), device)
    assert model.device_.startswith(device)
    with np.load(answers) as expected:
        assert_same(outputs(model, QUERIES), dict(expected), atol=1e-8)


@pytest.mark.parametrize("folder", ["format1", "format2"])
def test_released_formats_open_without_training_rows(folder, device):
    model = gpuforest.load(RELEASED / folder / "predict_only.gpuforest", device)
    with np.load(RELEASED / folder / "regressor.npz") as expected:
        np.testing.assert_allclose(model.predict(QUERIES), expected["predict"])


WITHOUT_CUPY = """
import pickle, sys
sys.modules["cupy"] = None
import gpuforest, numpy
model, X, expected = pickle.load(sys.stdin.buffer)
for model in (model, gpuforest.load(sys.argv[1])):
    numpy.testing.assert_allclose(model.predict(X), expected, atol=1e-9)
"""


def test_a_model_from_a_gpu_predicts_where_cupy_is_absent(cuda, path):
    X, y = smooth(100)
    model = make("local", 4, min_samples_leaf=5, split_rule="cart", device="cuda").fit(X, y)
    model.save(path)
    message = pickle.dumps((model, X, model.predict(X)))
    subprocess.run([sys.executable, "-c", WITHOUT_CUPY, path], input=message, check=True)


@pytest.mark.parametrize("kind", ["regressor", "classifier"])
def test_predict_only_leaves_out_the_training_rows(kind, path):
    X, y, arguments = messy(157)
    model = fit(make(kind, 40, oob_score=True), X, y, **arguments)
    model.save(path, predict_only=True)
    with np.load(path) as arrays:
        assert all(157 not in array.shape for array in arrays.values())
    gpuforest.load(path).save(path)
    served = gpuforest.load(path, "cpu")
    np.testing.assert_array_equal(served.predict(X), model.predict(X))
    np.testing.assert_array_equal(served.apply(X), model.apply(X))
    for method in (served.predict_oob, served.forest_weights):
        with pytest.raises(ValueError, match="predict_only"):
            method()


def test_a_failed_save_leaves_the_earlier_file(path, monkeypatch):
    def fill_the_disk(file, **arrays):
        file.write(b"half")
        raise OSError("no space")

    path.write_bytes(b"earlier")
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        make("regressor").fit(*smooth()).save(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"earlier"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_permissions(path, mode, monkeypatch):
    modes, savez = [], np.savez

    def watched(file, **arrays):
        modes.append(Path(file.name).stat().st_mode & 0o777)
        savez(file, **arrays)

    path.touch()
    path.chmod(mode)
    monkeypatch.setattr(np, "savez", watched)
    make("regressor", 2).fit(*smooth()).save(path)
    assert [*modes, path.stat().st_mode & 0o777] == [mode, mode]


def test_errors_name_the_users_path(tmp_path):
    model = make("regressor", 2).fit(*smooth())
    (tmp_path / "folder").mkdir()
    for path in (tmp_path / "absent/model", tmp_path / "folder"):
        with pytest.raises(OSError) as caught:
            model.save(path)
        assert str(path) in str(caught.value) and ".tmp" not in str(caught.value)
    assert [file.name for file in tmp_path.iterdir()] == ["folder"]


@pytest.mark.parametrize("options", [{}, {"predict_only": True}])
def test_a_subclass_is_not_saved_as_its_parent(path, options):
    class Doubled(gpuforest.RandomForestRegressor):
        def predict(self, X):
            return 2 * super().predict(X)

    with pytest.raises(TypeError, match=r"Doubled.*Pickle"):
        Doubled(2).fit(*smooth()).save(path, **options)
    assert not path.exists()


def test_a_blend_a_wild_y_sentinels_and_a_pile_at_zero_survive(path):
    X, y = smooth(300)
    y, X[:3, 1] = np.maximum(y - 1, 0), -999
    for wild in (0, 1e5):
        y[7] = wild
        model = make("local", blend=0.4).fit(X, y)
        model.save(path)
        assert_same(outputs(gpuforest.load(path, "cpu"), 1.3 * X), outputs(model, 1.3 * X))


@functools.cache
def staged():
    X, y, arguments = messy()
    return make("local", honest=True, additive=0.7, n_stages=2).fit(X, y, **arguments)


def test_stages_and_an_additive_model_survive(path, device):
    model, (X, _, _) = staged(), messy(20, seed=1)
    model.save(path)
    assert_same(outputs(gpuforest.load(path, device), X), outputs(model, X), atol=1e-8)


def test_cut_and_damaged_files(path):
    whole = (FORMAT_1 / "local.gpuforest").read_bytes()
    for length in (0, 3, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="cannot be opened"):
            gpuforest.load(path)
    expected, refusals = gpuforest.load(FORMAT_1 / "local.gpuforest", "cpu").predict(QUERIES), 0
    for place in range(0, len(whole), len(whole) // 60):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x10]) + whole[place + 1 :])
        try:
            model = gpuforest.load(path, "cpu")
        except ValueError:
            refusals += 1
        else:  # zip has bytes that nothing reads
            np.testing.assert_array_equal(model.predict(QUERIES), expected)
    assert refusals > 40


def contents(kind, path):
    """The document and arrays of a fixture, saved again in the current format."""
    (staged() if kind == "staged" else gpuforest.load(FORMAT_1 / f"{kind}.gpuforest", "cpu")).save(
        path
    )
    with np.load(path) as archive:
        arrays = dict(archive)
    return json.loads(arrays.pop("document").tobytes()), arrays


@pytest.mark.parametrize("kind", ["causal", "predict_only", "staged"])
def test_the_manual_lists_every_field_and_array(kind, path):
    document, arrays = contents(kind, path)
    forest = document["forests"][0]
    names = [*document, *forest, *(name for each in forest["equations"] for name in each)]
    names += [name.rpartition("/")[2] for name in arrays if not name.startswith("attributes/")]
    page = (Path(__file__).parents[2] / "docs/format.md").read_text(encoding="utf-8")
    assert [name for name in names if f"`{name}`" not in page] == []
    assert document["format"] == 2 and "Forest" not in json.dumps(document)


def rewrite(kind, path, edit):
    """Apply ``edit(document, arrays)`` to a fixture, and give the result valid checksums."""
    document, arrays = contents(kind, path)
    edit(document, arrays)
    with path.open("wb") as file:
        np.savez(file, document=np.frombuffer(json.dumps(document).encode(), np.uint8), **arrays)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda document, _: document.update(format=3), "needs a newer gpuforest"),
        (lambda document, _: document.update(kind="Path"), "Path"),
        (lambda document, _: document["forests"][0].update(sampler=2), "sampler 2 needs a newer"),
        (lambda _, arrays: arrays.update(a0=np.array([Path()])), "allow_pickle"),
    ],
)
def test_newer_files_and_ones_that_name_code(edit, cause, path):
    rewrite("local", path, edit)
    with pytest.raises(ValueError, match=cause):
        gpuforest.load(path)


def shorten(array):
    return array[:-1]


def retype(array):
    return array.astype(complex)


def overflow(array):
    return np.full_like(array, np.nan if array.dtype.kind == "f" else np.iinfo(array.dtype).max)


@pytest.mark.parametrize("kind", ["regressor", "causal", "staged"])
@pytest.mark.parametrize("spoil", [shorten, retype, overflow])
def test_any_inconsistent_array_is_refused(kind, spoil, path):
    entries = [
        (entry.rpartition("/")[2], entry)
        for entry, array in contents(kind, path)[1].items()
        if array.size and not entry.startswith("attributes/")
    ]
    assert len(entries) > 10
    for name, entry in entries:
        if (spoil, name) in [
            (overflow, "keys"),
            (overflow, "level_ranks"),
            (overflow, "feature_bins"),
            (shorten, "limits"),
            (overflow, "atoms"),
            (shorten, "estimate_edges"),
        ]:
            continue  # these could be real
        rewrite(kind, path, lambda _, arrays, e=entry: arrays.update({e: spoil(arrays[e])}))
        with pytest.raises(ValueError, match=r"inconsistent|malformed"):
            gpuforest.load(path)


@pytest.mark.parametrize("part", ["keys", "X_binned", "clusters"])
def test_rows_that_do_not_fill_the_leaves_reach_no_local_fit(device, part, path):
    def reverse(document, arrays):
        entry = f"forests/0/{part}"
        arrays[entry] = arrays[entry][::-1].copy()

    rewrite("local", path, reverse)
    with pytest.raises(ValueError, match="inconsistent"):
        gpuforest.load(path, device).predict(QUERIES, return_std=True)


@pytest.mark.parametrize("kind", ["regressor", "classifier"])
def test_shap_explains_exported_trees(kind, path):
    import shap

    X, y = smooth()
    X[::7, 0] = X[::5, 1] = np.nan
    model = fit(make(kind, 5, max_depth=5), X, y + np.isnan(X[:, 0]))
    X[::3, 2] = np.nan
    expected = model.predict_proba(X) if kind == "classifier" else model.predict(X)
    model.save(path, predict_only=True)
    for source in (model, gpuforest.load(path)):
        explainer = shap.TreeExplainer(source.export_trees())
        totals = explainer.shap_values(X).sum(axis=1) + explainer.expected_value
        np.testing.assert_allclose(totals, expected, atol=1e-9)


def test_exported_trees_know_a_category_of_two_numbers():
    X, y = smooth()
    X[:, 2] = np.where(X[:, 2] < 0.5, 36, 60)
    model = make("regressor", 3, max_depth=1, categorical_features=[2]).fit(X, y + X[:, 2])
    assert [tree["thresholds"][0] for tree in model.export_trees()["trees"]] == [48] * 3


@pytest.mark.large
def test_200_honest_trees_on_100_000_rows_take_under_64_mb(path):
    make("local", 200, honest=True, min_samples_leaf=2).fit(*smooth(100_000, 20)).save(path)
    assert path.stat().st_size < 64e6


def test_labels_of_numpys_own_string_type_survive(path):
    X, y = smooth()
    model = make("classifier").fit(X, np.where(y > 1, "high", "low").astype("T"))
    model.save(path)
    assert gpuforest.load(path, "cpu").predict(X).tolist() == model.predict(X).tolist()
