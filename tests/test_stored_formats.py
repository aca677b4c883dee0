"""Files that each format version wrote must open in every later release. Never make them again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_holds
from scipy import stats

from nnmc_lib import Model, expectation, fit_surrogate, load_surrogate

STORED = Path(__file__).parent / "stored"


def test_surrogate_format_1():
    """It was fitted to 60 runs of {"sum": a + b^2}, by a recipe with one hidden layer."""
    surrogate = load_surrogate(STORED / "surrogate-1.npz")
    assert surrogate({"a": 0.5, "b": 1.5})["sum"] == pytest.approx(2.727175174737619, rel=1e-12)  # as when saved
    p, outputs = surrogate.training_data
    assert outputs["sum"] == pytest.approx(p["a"] + p["b"] ** 2)
    assert len(surrogate.history["loss"]) == 200


@pytest.mark.parametrize(
    ("name", "kind", "prediction", "test_error"),
    [
        ("1-layers", "network", 0.6839017924464706, 1.9119289344229773e-06),
        ("1-leaky", "network", 5.943612741841958, 0.33354130666945453),
        ("1-polynomial", "polynomial", 0.07, 0),
        ("1-grid", "sparse grid", 5.055199084983782, np.nan),
        ("2-network", "network", 0.8855443860224866, 0.005811455053050048),
    ],
)
def test_each_kind_of_surrogate(name, kind, prediction, test_error, tmp_path):
    """The numbers are those that the release which wrote the file gave."""
    load_surrogate(STORED / f"surrogate-{name}.npz").save(tmp_path / "again")
    for surrogate in map(load_surrogate, [STORED / f"surrogate-{name}.npz", tmp_path / "again"]):
        found = surrogate({"x": [0.2, 0.5, 0.7]})
        assert (found["a"] if isinstance(found, dict) else found) == pytest.approx(prediction, rel=1e-12)
        assert surrogate.kind == kind
        assert surrogate.test_error == pytest.approx(test_error, nan_ok=True)


@pytest.mark.parametrize("version", [1, 2])
def test_checkpoint(version, tmp_path):
    """Each holds the 20 solves of this call."""
    calls, path = [], shutil.copy(STORED / f"checkpoint-{version}.sqlite", tmp_path)
    model = Model(lambda p: calls.append(p) or p["a"] * p["c"], {"a": stats.uniform(), "c": 2})
    surrogate = fit_surrogate(model, solves=20, checkpoint=path)
    assert surrogate({"a": 0.25}) == pytest.approx(0.5)
    assert len(calls) == 5  # only the spot checks


def test_a_mean_that_was_stored_in_format_1_saves_work(tmp_path):
    """It holds the 512 solves of this call. They are audited once, and the scouts are new."""
    calls, path = [], shutil.copy(STORED / "checkpoint-1-mean.sqlite", tmp_path)
    model = Model(lambda p: calls.append(p) or p["b"] ** 2, {"b": stats.norm(2, 0.1)})
    for total in (128 + 64, 128 + 64 + 5):
        assert expectation(model, rtol=1e-2, checkpoint=path).value == pytest.approx(4.010342318545394, rel=1e-12)
        assert len(calls) == total


def test_an_edit_since_format_1_is_noticed(tmp_path):
    edited = Model(lambda p: p["b"] ** 2 + 5 * (1.98 < p["b"] < 2), {"b": stats.norm(2, 0.1)})
    with pytest.warns(UserWarning, match="came out differently"):
        mean = expectation(edited, rtol=3e-2, checkpoint=shutil.copy(STORED / "checkpoint-1-mean.sqlite", tmp_path))
    assert_holds(mean, 4.01 + 5 * (0.5 - stats.norm.cdf(-0.2)))
