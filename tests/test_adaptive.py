"""The adaptive methods' formulas. ``test_time_step.py`` has the problems that need them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_holds, untraced
from jax.scipy import special
from scipy import integrate, stats

from nnmc_lib import ODE, expectation, path
from nnmc_lib.models import steppers
from nnmc_lib.models.formulas import DORMAND_PRINCE, RK4, ROSENBROCK, rosenbrock
from nnmc_lib.models.integrator import Integrator
from nnmc_lib.models.sparsity import Band


def one_step(step, f, t, u, h):
    """Of a block that has one sample."""
    return step(f, None, jnp.full(1, t), jnp.reshape(jnp.asarray(u), (-1, 1)), jnp.full(1, h))


@pytest.mark.parametrize(("method", "order"), [(DORMAND_PRINCE, 5), (ROSENBROCK, 4)])
def test_a_step_and_its_error_estimate_have_their_orders(method, order):
    """Down to errors of 1e-12, where a wrong digit in a coefficient shows."""
    f, start = lambda t, u: jnp.array([u[1] * jnp.cos(t), t - u[0] ** 3]), jnp.array([1, 0.5])
    errors, estimates = [], []
    for h in (steps := np.array([0.04, 0.02] if order == 5 else [0.01, 0.005])):
        exact = integrate.solve_ivp(f, (0.3, 0.3 + h), start, "DOP853", rtol=3e-14, atol=1e-16).y[:, -1]
        step = one_step(method.step, f, 0.3, start, h)
        errors.append(abs(step.ahead[:, 0] - exact).max())
        estimates.append(abs(step.error).max())
    slope = lambda sizes: np.polyfit(np.log(steps), np.log(sizes), 1)[0]
    assert slope(errors) == pytest.approx(order + 1, abs=0.15)
    assert slope(estimates) == pytest.approx(method.error_order, abs=0.15)


@pytest.mark.parametrize(("method", "order"), [(DORMAND_PRINCE, 5), (RK4, 4), (ROSENBROCK, 3)])
def test_the_path_within_a_step_has_its_order(method, order):
    errors = []
    for h in (0.02, 0.01):
        powers = one_step(method.step, lambda t, u: u**2, 0.0, 1.0, h).powers
        errors.append(1 + sum(0.3 ** (n + 1) * term.item() for n, term in enumerate(powers)) - 1 / (1 - 0.3 * h))
    assert np.log2(errors[0] / errors[1]) == pytest.approx(order, abs=0.15)


@pytest.mark.parametrize("stepper", [steppers.RK4, steppers.DORMAND_PRINCE, steppers.ROSENBROCK], ids=lambda s: s.name)
@pytest.mark.parametrize("events", [False, True])
def test_each_stepper_runs_on_numpy_as_it_does_compiled(stepper, events):
    outputs = {"end": lambda u, p: u} | ({"top": path.maximum(lambda t, u, p: u[0])} if events else {})
    bounce = {lambda t, u, p: u[0]: lambda u, p: [0, -0.8 * u[1]]} if events else {}
    rhs, kick = lambda t, u, p: [u[1], -p["k"] * np.sin(u[0]) - 1], {1.0: lambda u, p: u + 0.1}
    problem = ODE(rhs, [1, 1], 3, {"k": stats.uniform(1, 1)}, jumps=kick, events=bounce, output=outputs)
    setting, values = steppers.Setting(stepper, 0.1, rtol=1e-8, scales=(1.0,) * (2 + events)), np.array([[1.2], [1.9]])
    compiled, plain = Integrator(problem), Integrator(problem, obstacle="this test")
    expected = compiled.split(compiled(setting, values).rows).outputs
    with jax.transfer_guard_host_to_device("disallow"):  # any operation by JAX would need such a transfer
        found = plain.split(plain(setting, values).rows).outputs
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_banded_step_runs_on_numpy():
    f = lambda t, u: 100 * np.diff(np.pad(u, [(1, 1), (0, 0)]), 2, axis=0) - u**2
    at = np.zeros(1), np.linspace(1, 2, 9)[:, None], np.full(1, 0.01)
    banded, dense = (rosenbrock(f, band, *at).ahead for band in (Band(np.arange(9), 1, 400), None))
    np.testing.assert_allclose(banded, dense, rtol=1e-6)


def test_the_implicit_step_damps_a_very_fast_mode_and_follows_its_forcing():
    f = lambda t, u: -1e12 * (u - jnp.sin(t)) + jnp.cos(t)
    assert one_step(rosenbrock, f, 1.0, 5.0, 0.1).ahead.item() == pytest.approx(np.sin(1.1), abs=1e-9)


def test_a_stiff_model_without_a_derivative_at_its_start():
    rhs = lambda t, u, p: [p["k"], -1e8 * (u[1] - jnp.sqrt(u[0]))]
    mean = expectation(ODE(rhs, [0, 0], 1, {"k": stats.uniform(1, 1)}), rtol=1e-5, rng=0)
    assert_holds(mean, [1.5, (2**1.5 - 1) / 1.5], slack=1e-8)


def test_van_der_pol_across_its_fast_jumps():
    def rhs(t, u, p):
        return [u[1], p["mu"] * ((1 - u[0] ** 2) * u[1] - u[0])]

    exact = integrate.solve_ivp(rhs, (0, 2), [2, 0], "LSODA", args=({"mu": 1e6},), rtol=1e-11, atol=1e-11).y[:, -1]
    assert_holds(expectation(ODE(rhs, [2, 0], 2, {"mu": 1e6}), rtol=1e-5), exact, slack=1e-8)


def test_a_stiff_matrix_of_states_reported_at_times():
    rates, times = np.array([[1e7, 1], [2, 1e5]]), np.array([0.5, 1])
    problem = ODE(lambda t, u, p: -rates * (u - p["k"]), np.zeros((2, 2)), 1, {"k": stats.uniform(1, 1)}, times=times)
    assert_holds(expectation(problem, rtol=1e-4, rng=0), -1.5 * np.expm1(-rates[..., None] * times))


SEEDS = [(1e-12, 0, 2), (1e-20, 0, 3), (1e-12, 0, 2000), (0, 1e-12, 2000)]


@pytest.mark.parametrize(
    ("plain", "seed", "source", "t_end"),
    [(plain, *case) for plain in (False, True) for case in SEEDS] + [(False, 0, 1e-22, 3)],
)
def test_growth_from_far_below_the_tolerance(plain, seed, source, t_end):
    """Long implicit steps damp a growing mode too, and every tolerance then agrees that nothing happens."""
    rhs = lambda t, u, p: [source * (1 - u[0]) + p["k"] * u[0] * (1 - u[0]), -1e7 * (u[1] - u[0])]
    problem = ODE(untraced(rhs) if plain else rhs, [seed, 1], t_end, {"k": stats.uniform(30, 3)})
    assert_holds(expectation(problem, atol=1e-2, max_solves=4000, rng=0), 1, slack=1e-12)


@pytest.mark.filterwarnings("ignore::nnmc_lib.ToleranceWarning")
@pytest.mark.parametrize("plain", [False, True], ids=["compiled", "scipy"])
def test_a_state_that_all_but_dies_out_and_recovers(plain):
    """LSODA can't follow it closely at 1e-22, and must say so."""
    rhs = lambda t, u, p: [100 * (u[1] - 1) * u[0], 1, -1e7 * (u[2] - u[0])]
    mean = expectation(ODE(untraced(rhs) if plain else rhs, [1, 0, 1], 2, {}, output=lambda u, p: u[0]), atol=1e-2)
    assert_holds(mean, 1, converged=not plain)


def test_a_stiff_model_that_jax_can_not_differentiate():
    rhs = lambda t, u, p: -1e7 * (u - p["k"] * special.betainc(1 + t, 1.0, 0.5))
    assert_holds(expectation(ODE(rhs, 0, 1, {"k": stats.uniform(1, 1)}), rng=0), 0.375, slack=1e-7)
