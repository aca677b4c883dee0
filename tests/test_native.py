"""The quick compiler gives NumPy's numbers, and the same solves as XLA."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import interpolate, stats

from nnmc_lib import ODE, path
from nnmc_lib.models import kernels, locating
from nnmc_lib.models.integrator import Integrator
from nnmc_lib.models.steppers import DORMAND_PRINCE, RK4, ROSENBROCK, Setting
from nnmc_lib.native import control, graph, operations, repeats
from nnmc_lib.native.program import Program
from nnmc_lib.native.symbols import Symbols
from nnmc_lib.tracing.across_samples import across_samples

EDGES = [0, -0.0, 1, -1, 2, 0.5, np.inf, -np.inf, np.nan, 1e-310, 1e308, 709.7, -745, 1e7, math.pi, -3]
ORDINARY = np.random.default_rng(0).normal(size=(2, 2048)) * np.geomspace(1e-4, 300, 2048)
ARGUMENTS = np.hstack([ORDINARY, np.reshape(np.meshgrid(EDGES, EDGES), (2, -1))])
UFUNCS = {name: getattr(np, name, None) or getattr(operations.special, name) for name in operations.FUNCTIONS}
ON_NUMBERS = [name for name in UFUNCS if not name.startswith(("bitwise", "invert", "remainder"))]


def compiled(function, *arrays):
    return Program(function, arrays, ())(arrays, ())


@np.errstate(all="ignore")
def test_every_function_agrees_with_numpy_on_ordinary_and_extreme_numbers():
    apply = lambda *both: {name: UFUNCS[name](*both[: UFUNCS[name].nin]) for name in ON_NUMBERS}
    found, exact = compiled(apply, *ARGUMENTS), apply(*ARGUMENTS)
    exact["gammaln"][np.isneginf(ARGUMENTS[0])] = np.inf  # where C and SciPy differ
    for name in ON_NUMBERS:
        # A power's relative error grows with its logarithm, and SciPy's own functions are rounded differently.
        rtol = 1e-15 if name in ("exp", "log", "sin", "cos") else 1e-12
        normal = abs(ARGUMENTS[0]) != 1e-310 if name == "gammaln" else slice(None)
        np.testing.assert_allclose(found[name][normal], exact[name][normal], rtol=rtol, atol=1e-300, err_msg=name)


@np.errstate(all="ignore")
def test_a_number_that_all_samples_share_gets_the_same_functions():
    apply = lambda *both: {name: UFUNCS[name](*both[: UFUNCS[name].nin]) for name in ON_NUMBERS}
    as_shared = lambda _, *both: apply(*(x[None] for x in both))
    program, each = Program(as_shared, (np.zeros(8),), (0.0, 0.0)), compiled(apply, *ARGUMENTS)
    for place in range(0, ARGUMENTS.shape[1], 7):
        for name, found in program((np.zeros(8),), tuple(ARGUMENTS[:, place])).items():
            np.testing.assert_allclose(found, each[name][place], rtol=1e-12, atol=1e-300, err_msg=name)


@pytest.mark.parametrize("passes", [0, 1, 5])
def test_what_one_pass_computes_for_the_next_is_handed_on(passes):
    def trapezoids(y, n):
        step = lambda i, total: total + np.sin(i / 4 * y) + np.sin((i + 1) / 4 * y)
        return control.fori_loop(0, n, step, 0 * y)

    def counted(y, n):
        total = trapezoids(y, n)
        (loop,) = (item for item in graph.current().root.items if isinstance(item, graph.Scope))
        sines.extend(node for node in loop.items if node.operation == "sin")
        return total

    y, sines = np.linspace(1, 2, 8), []
    np.testing.assert_allclose(Program(counted, (y,), (0,))((y,), (passes,)), trapezoids(y, passes), rtol=1e-14)
    assert len(sines) == 1


def test_only_a_division_by_a_power_of_two_becomes_a_product():
    x = ORDINARY[0]
    for divisor in (2.0, -0.125, 3.0, 2.0**-1074):
        with np.errstate(over="ignore"):
            assert np.array_equal(compiled(lambda x, divisor=divisor: x / divisor, x), x / divisor)


def test_a_lanes_result_doesnt_depend_on_its_neighbours():
    x = ORDINARY[0, :512].copy()
    alone = compiled(np.exp, x)
    x[::8] = 1e9
    assert np.array_equal(compiled(np.exp, x)[1::8], alone[1::8])


def test_derivatives_agree_with_differences():
    x, names = np.linspace(0.2, 0.8, 8), list(operations.SLOPES)
    functions = lambda x: np.stack([UFUNCS[name](*(x, 1.7 - x)[: UFUNCS[name].nin]) for name in names])

    def slopes(x):
        first = x, Symbols(np.zeros((len(names), 1)))
        return control.fori_loop(0, Symbols(1), lambda _, at: (at[0], functions(at[0]).derivative(at[0])), first)[1]

    np.testing.assert_allclose(compiled(slopes, x), (functions(x + 1e-6) - functions(x - 1e-6)) / 2e-6, atol=1e-7)


TABLE, MATRIX = np.arange(12.0).reshape(4, 3) ** 2, np.array([[0.0, 2, 1], [1, 0, 3], [4, 1, 0]])


@pytest.mark.parametrize(
    "function",
    [
        lambda u: jnp.roll(u, 1)[::-1] * jnp.tile(u[:1], 3),
        lambda u: jnp.concatenate([jnp.ones(2), u[1:]]).reshape(2, 2).T @ u[:2],
        lambda u: MATRIX @ u + jnp.outer(u, u).sum(0) + jnp.einsum("ij,ij->i", MATRIX, jnp.outer(u, u)),
        lambda u: jnp.stack([u.max(), u.min(), u.prod(), jnp.any(u > 0), jnp.all(u > -1), jnp.cumsum(u)[1]]),
        lambda u: jnp.asarray(TABLE)[(3 * abs(u)).astype(int) % 4],
        lambda u: jnp.asarray(TABLE)[:, (u[0] > 0).astype(int)],
        lambda u: jnp.asarray(TABLE).at[(3 * abs(u)).astype(int), 1].get(mode="fill", fill_value=np.nan),
        lambda u: u[(u[0] > 0) + (u[1] > 0).astype(int)] + u[np.array([2, 0])],
        lambda u: jnp.stack([u // 0.3, u % 0.3, jnp.round(3 * u), (7 * u).astype(int) // 2, jnp.clip(u, -0.5, u[0])]),
        lambda u: jnp.polyval(np.array([1.0, 2, 3]), u) + u**-2 + 2.0 ** (3 * abs(u)).astype(int),
        lambda u: jax.lax.pad(u, u[0], [(2, -1, 1)]) + jnp.pad(u, (1, 2)),
        lambda u: jnp.linalg.solve(MATRIX + jnp.diag(u), u),
        lambda u: jax.lax.cond(u[0] > 0, jnp.sin, lambda u: jnp.ones(3), u),
    ],
)
def test_a_trace_runs_across_samples_as_it_does_in_jax(function):
    samples, traced = np.random.default_rng(1).normal(size=(3, 16)), jax.make_jaxpr(function)(np.zeros(3))
    exact = jax.jit(jax.vmap(function, -1, -1))(samples)
    run = lambda u: across_samples(traced, [u])[0]
    np.testing.assert_allclose(run(samples), exact, rtol=1e-12, atol=1e-14)
    np.testing.assert_allclose(compiled(run, samples), exact, rtol=1e-12, atol=1e-14)


RATE, RAIN = {"k": stats.uniform(1, 1), "scale": 2.0}, interpolate.CubicSpline(np.arange(9) / 4, np.cos(np.arange(9)))


def spring(t, u, p):
    return [u[1], p["scale"] * RAIN(t) - p["k"] * math.sin(u[0]) - (0.5 * u[1] if u[1] > 0 else 0)]


@pytest.mark.parametrize(
    ("stepper", "options"),
    [
        (RK4, {"times": [0.5, 1, 2], "jumps": {0.7: lambda u, p: u + p["k"]}}),
        (DORMAND_PRINCE, {"jumps": {lambda p: p["k"] * np.array([0.3, 0.6]): lambda u, p: 2 * u}}),
        (DORMAND_PRINCE, {"output": path.maximum(lambda t, u, p: u[0]), "until": lambda t, u, p: 1.5 - t * p["k"]}),
        (ROSENBROCK, {}),
    ],
)
def test_both_compilers_give_the_same_solves(stepper, options, monkeypatch):
    setting = Setting(stepper, np.inf, rtol=1e-7, scales=(1.0,) * (2 + ("until" in options)))
    setting, values = Setting(RK4, 0.05) if stepper is RK4 else setting, np.linspace(1, 2, 13)[:, None]
    quick, slow = (Integrator(ODE(spring, [1, 0], 2, RATE, **options)) for _ in range(2))
    rows = quick(setting, values).rows
    assert np.array_equal(quick(setting, values[5:6]).rows[:, :-1], rows[5:6, :-1])
    monkeypatch.setattr(kernels, "MOST_NATIVE_STATES", 0)
    np.testing.assert_allclose(quick.split(rows).outputs, slow.split(slow(setting, values).rows).outputs, rtol=1e-7)
    assert quick.kernel(setting).is_native and not slow.kernel(setting).is_native


def test_what_the_quick_compiler_lacks_goes_to_xla():
    integrator = Integrator(ODE(lambda t, u, p: -p["k"] * jnp.sort(u), [1, 1], 1, RATE))
    assert integrator(Setting(RK4, 0.01), np.ones((1, 1))).rows[0, 0] == pytest.approx(math.exp(-1))
    assert not integrator.kernel(Setting(RK4, 0.01)).is_native


def test_a_slow_state_reaches_its_switch_in_few_steps():
    """Near the switch, a step towards it moves the state by less than one rounding."""
    drying = lambda t, u, p: [-1e-3 * min(u[0] / p["k"] / 0.7, 1.0)]
    integrator = Integrator(ODE(drying, lambda p: [0.7 * p["k"] + 0.01], 30, {"k": stats.uniform(150, 150)}))
    capacities = np.linspace(150, 300, 64)
    setting = Setting(DORMAND_PRINCE, np.inf, rtol=1e-7, scales=(100.0,))
    solves = integrator.split(integrator(setting, capacities[:, None]).rows)
    np.testing.assert_allclose(solves.outputs[:, 0], 0.7 * capacities * np.exp(-0.02 / 0.7 / capacities), rtol=1e-12)
    assert solves.work.max() < 200


def test_a_long_series_stays_with_the_quick_compiler():
    times, setting = np.linspace(0, 1, 12_000), Setting(RK4, 1.0)
    integrator = Integrator(ODE(lambda t, u, p: -p["k"] * u, 1, 1, RATE, times=times))
    np.testing.assert_allclose(integrator.split(integrator(setting, np.ones((1, 1))).rows).outputs[0], np.exp(-times))
    assert integrator.kernel(setting).is_native


def test_a_subroutine_gives_the_numbers_of_a_copy():
    """It reads a table and a value from outside, and its results include an argument and a constant."""

    def function(scale, u):
        table = u.__array_namespace__().asarray(TABLE.ravel())
        wave = np.sin(u[0] * scale) * u[0] + table[(5 * abs(u[1])).clip(0, 11).astype(int)] / (1 + u[1] * u[1])
        return np.stack([wave, u[1], 0 * u[0] + 2])

    def twice(scale, u):
        template = repeats.Template(partial(function, scale), (u,))
        return template.called((template.called((u,)),))

    scale, u = np.linspace(1, 2, 16), np.random.default_rng(0).normal(size=(3, 16))
    np.testing.assert_allclose(compiled(twice, scale, u), function(scale, function(scale, u)), rtol=1e-13)


@np.errstate(all="ignore")
def test_the_search_for_a_zero_is_skipped_only_where_there_is_none():
    rng, shares = np.random.default_rng(0), np.linspace(0, 1, 401)[:, None, None]
    values = rng.normal(size=(5, 2, 4000)) * np.geomspace(1e-2, 3, 4000) + 1
    smooth = np.ones(values.shape[1:], bool)
    found = compiled(lambda values, smooth: locating.first_zero(values, smooth > 0), values, smooth)
    np.testing.assert_allclose(found, locating.first_zero(values, smooth), atol=1e-9)
    np.testing.assert_array_equal(np.isfinite(found), np.isfinite(locating._first_fall(values, smooth)))
    crosses = (locating.Quartic.through(values)(shares) * values[0] < 0).any(0)
    assert 0.1 < crosses.mean() < 0.9
    assert np.isfinite(found[~crosses]).mean() < 1e-3
