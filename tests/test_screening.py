"""Sobol indices of many inputs, where those that hardly matter share a solve."""

import numpy as np
import pytest
from helpers import assert_holds, cube, of_x

from nnmc_lib import ToleranceWarning, sobol_indices
from nnmc_lib.statistics.screening import MinorInputs


def product(weights, **options):
    """With its first-order and total indices. Each factor has mean 1, and the weight's square as its variance."""
    variances = weights**2
    whole = np.prod(1 + variances)
    model = of_x(lambda x: np.prod(1 + weights * 12**0.5 * (x - 0.5), axis=1), cube(len(weights)), **options)
    return model, variances / (whole - 1), variances * whole / (1 + variances) / (whole - 1)


@pytest.mark.parametrize("seed", range(3))
def test_minor_inputs_share_a_solve_and_every_bar_holds(seed):
    model, first, total = product(np.random.default_rng(seed).permutation(0.5 / np.arange(1, 201) ** 2))
    indices = sobol_indices(model, method="qmc", rng=seed)
    minor = indices.total_order["x"].errors["screening"] > 0
    assert minor.sum() > 180 and total[minor].sum() < 0.01
    for found, exact in [(indices.first_order["x"], first), (indices.total_order["x"], total)]:
        assert (abs(found.value - exact) <= found.error)[minor].all() and found.error.max() <= 0.01
        np.testing.assert_allclose(found.value, exact, atol=0.01)
        assert found.value[minor].sum() < 3 * exact[minor].sum()


def test_inputs_that_all_matter_get_a_solve_each():
    model, first, _ = product(np.full(50, 0.05))
    indices = sobol_indices(model, atol=0.03, method="qmc", rng=0)
    assert "screening" not in indices.first_order["x"].errors
    np.testing.assert_allclose(indices.first_order["x"].value, first, atol=0.03)


def test_an_input_that_matters_to_one_output_is_not_minor():
    two = of_x(lambda x: np.stack([x[:, 0], 1e-9 * x[:, 1]], 1), cube(60))
    assert_holds(sobol_indices(two, rng=0).total_order["x"], np.eye(60, 2))


def test_a_pilot_that_misses_an_input_costs_only_solves(monkeypatch):
    members = np.arange(50) > 0
    monkeypatch.setattr(MinorInputs, "found", lambda *_: MinorInputs(members, np.zeros((49, 1))))
    solved = []
    model = of_x(lambda x: solved.append(len(x)) or x[:, 0] + x[:, 1], cube(50))
    indices = sobol_indices(model, atol=0.1, method="qmc", rng=0)
    assert_holds(indices.total_order["x"], np.r_[0.5, 0.5, np.zeros(48)])
    assert indices.solves == sum(solved)

    with pytest.warns(ToleranceWarning, match="limit of 8,000 solves"):
        cut_short = sobol_indices(model, atol=0.1, method="qmc", max_solves=8000, rng=0)
    assert_holds(cut_short.total_order["x"], np.r_[0.5, 0.5, np.zeros(48)], converged=False)
