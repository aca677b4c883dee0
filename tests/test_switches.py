"""Pulses, switches, events and outputs over the path, traced and through SciPy."""

import math

import numpy as np
import pytest
from helpers import assert_holds, decay_mean, untraced
from scipy import integrate, interpolate, stats

from benchmarks import hard_odes
from nnmc_lib import ODE, SolveError, expectation, path, probability, rk4mc, solve

K = {"k": stats.uniform(1, 1)}
both_ways = pytest.mark.parametrize("way", [lambda f: f, untraced], ids=["traced", "scipy"])
height = lambda t, u, p: u[0]


@pytest.mark.parametrize("name", hard_odes.problems())
def test_the_bar_holds(name):
    for seed in range(3):
        held, result = hard_odes.problems()[name].covered(rng=seed)
        assert held, result
        assert "SciPy" not in result.solver


@pytest.mark.parametrize("width", [1e-3, 1e-7])
@pytest.mark.parametrize("start", [24, stats.uniform(24, 1e-9)], ids=["known", "uncertain"])
def test_a_pulse_of_any_width(width, start):
    mean = expectation(hard_odes.pulse(width, 0.02, start), rtol=1e-4, rng=0)
    assert mean.value == pytest.approx(hard_odes.after_pulse(0.02, 24, width), rel=1e-5)


@pytest.mark.parametrize(
    ("forcing", "area"),
    [
        (lambda t: 1e4 if t % 24 < 1e-4 else 0, 5),
        (lambda t: 1e4 * max(0, 1 - abs(t - 37.3) / 1e-4), 1),
        (lambda t: 1e4 * np.max([0, np.min([1 - (t - 37.3) / 1e-4, 1 + (t - 37.3) / 1e-4])]), 1),
        (lambda t: 1e4 * ((t - 37.3) ** 2 < 1e-8), 2),
        (lambda t: 1e4 * math.exp(-(((t - 37.3) / 1e-4) ** 2)), np.pi**0.5),
        (lambda t: 1e4 * np.e ** -(((t - 37.3) / 1e-4) ** 2.0), np.pi**0.5),
        (lambda t: 1e3 * (np.tanh((t - 37) / 1e-5) - np.tanh((t - 37.001) / 1e-5)), 2),
        (lambda t: 1.0 * (math.sin(t) > 1 - 1e-6), 16 * 2 * math.acos(1 - 1e-6)),
        (lambda t: np.interp(t, [0, 37, 37.001, 37.002, 100], [0, 0, 1e3, 0, 0]), 1),
        (interpolate.PchipInterpolator([0, 37, 37.001, 37.002, 100], [0, 0, 1e3, 0, 0]), 1),
        (lambda t, rain=[0] * 500 + [10] + [0] * 500: rain[int(10 * t)], 1),
    ],
)
def test_narrow_forcing_of_any_kind(forcing, area):
    assert solve(ODE(lambda t, u, p: forcing(t), 1, 100, {}), {}) == pytest.approx(1 + area, rel=2e-6)


def test_switches_at_known_times_keep_rk4s_order():
    problem = ODE(lambda t, u, p: (0.31 < t < 0.77) - u, 0, 1, {})
    errors = [solve(problem, {}, h=h) - (np.exp(-0.23) - np.exp(-0.69)) for h in (0.01, 0.005)]
    assert errors[0] / errors[1] == pytest.approx(16, rel=0.05)


def test_a_smooth_layer_with_no_centre_to_watch():
    absorption = lambda x: 1 / (1 + np.exp(-(x - 18) / 0.01)) - 1 / (1 + np.exp(-(x - 18.1) / 0.01))
    depth = lambda x: 0.01 * (np.logaddexp(0, (x - 18) / 0.01) - np.logaddexp(0, (x - 18.1) / 0.01))
    for seed in range(3):
        assert_holds(expectation(hard_odes.layer(absorption), rng=seed), hard_odes.through_layer(depth, 18))


def test_a_smooth_layer_that_no_sample_of_the_pilot_reaches():
    """One speed in 5,000 gets there, and the pilot's 64 are spread evenly over the rows."""
    absorption = lambda x: 1 / (1 + np.exp(-(x - 18) / 0.005)) - 1 / (1 + np.exp(-(x - 18.05) / 0.005))
    speeds = np.linspace(0.5, 1.5, 5000)
    speeds[1234] = 1.93
    assert solve(hard_odes.layer(absorption), {"v": speeds})[1234] == pytest.approx(np.exp(-0.5 / 1.93), rel=1e-5)


def test_until_meets_a_threshold_that_a_peak_just_crosses():
    problem = ODE(
        lambda t, u, p: [*hard_odes.oral(t, u, p), 1], lambda p: [p["dose"], 0, 0], 48, {"dose": hard_odes.DOSE},
        until=lambda t, u, p: min(90 - u[1], 47 - t), output=lambda u, p: u[2],
    )  # fmt: skip
    assert_holds(probability(problem, below=40, rng=0), hard_odes.DOSE.sf(90 / hard_odes.PEAK_SHARE))


def test_the_default_output_at_a_landing():
    assert_holds(expectation(hard_odes.ball(), rng=0), [0, -20 / np.pi, 40 / np.pi / 9.81])


def test_a_stiff_valve_fills_an_empty_tank():
    problem = ODE(lambda t, u, p: 1e4 * p["k"] * math.sqrt(1 - u) - np.sqrt(u), 0, 1, K, output=lambda u, p: 1 - u)
    assert_holds(expectation(problem, atol=1e-6, rng=0), 0.5e-8)


def test_sticking_names_its_line():
    def friction(t, u, p):
        return [u[1], -100 * u[0] - 9.81 * p["m"] * np.sign(u[1])]

    with pytest.raises(SolveError, match=r"sticks at line \d+ in friction, .*np\.sign"):
        expectation(ODE(friction, [1, 0], 5, {"m": stats.uniform(0.8, 0.04)}, output=lambda u, p: u[0]), rng=0)


def test_a_thermostat_slides_along_its_switch():
    problem = ODE(lambda t, u, p: (30 * p["k"] if u < 20 else 0) - u, 0, 5, K)
    assert_holds(expectation(problem, rtol=1e-2, rng=0), 20)


def test_a_very_long_stiff_run():
    nominal, times = {"a": 1, "b": 1}, [1e5, 1e9, 1e13]
    options = {"method": "Radau", "rtol": 1e-8, "atol": 1e-32, "t_eval": times, "args": (nominal,)}
    reference = integrate.solve_ivp(hard_odes.e5, (0, 1e13), [1.76e-3, 0, 0, 0], **options).y[1]
    problem = ODE(hard_odes.e5, [1.76e-3, 0, 0, 0], 1e13, nominal, times=times, output=lambda u, p: u[1])
    assert_holds(expectation(problem, rng=0), reference, slack=1e-6 * reference)
    uncertain = expectation(problem.with_inputs(dict.fromkeys("ab", stats.uniform(0.9, 0.2))), rng=0)
    np.testing.assert_allclose(uncertain.value, reference, atol=0.01 * reference.max())


def test_a_banded_system_agrees_with_scipy():
    problem, p = hard_odes.brusselator(100), {"a": 1, "b": 3, "d": 0.02}
    reference = integrate.solve_ivp(problem.rhs, (0, 10), problem.initial, "BDF", args=(p,), rtol=1e-9, atol=1e-10)
    assert solve(problem, p) == pytest.approx(reference.y[50, -1], rel=2e-6)


@both_ways
def test_a_bouncing_ball(way):
    bounce = {height: lambda u, p: [u[0], -0.5 * u[1], u[2] + 1]}
    problem = ODE(way(lambda t, u, p: [u[1], -10, 0]), [0, 10, 0], 3.6, {}, events=bounce)
    np.testing.assert_allclose(solve(problem, {}), [0.075, 0.25, 3], rtol=1e-6)  # it lands at 2, 3 and 3.5


def test_events_at_a_step_that_the_user_chose():
    resets = {lambda t, u, p: 2 - u[0]: lambda u, p: [1, u[1] + 1]}
    problem = ODE(
        lambda t, u, p: [p["k"] * u[0], 0], [1, 0], 3, K, events=resets, output=lambda u, p: np.log2(u[0]) + u[1]
    )
    assert solve(problem, {"k": 1}, h=0.02) == pytest.approx(3 / np.log(2), rel=1e-8)
    assert_holds(rk4mc(problem, h=0.1, n=1000, rng=0), 4.5 / np.log(2), converged=None)


@both_ways
def test_bounces_without_end_are_refused(way):
    def ground(t, u, p):
        return u[0]

    with pytest.raises(SolveError, match=r"event of ground|ever faster"):
        solve(ODE(way(lambda t, u, p: [u[1], -10]), [0, 10], 5, {}, events={ground: lambda u, p: [0, -0.5 * u[1]]}), {})


@both_ways
@pytest.mark.parametrize(("direction", "count"), [(-1, 3), (1, 3), (0, 6)])
def test_an_events_direction(way, direction, count):
    wave = lambda t, u, p: u[0] - 0.5
    wave.direction = direction
    problem = ODE(way(lambda t, u, p: [math.cos(t), 0]), [0, 0], 18, {}, events={wave: lambda u, p: [u[0], u[1] + 1]})
    assert solve(problem, {})[1] == count


@both_ways
def test_jumps_at_uncertain_times(way):
    doses = np.array([-1.0, 0, 1, 1, 2, 5])
    jumps = {lambda p: doses + p["lag"]: lambda u, p: u + 1, 0.5: lambda u, p: u + 10}
    problem = ODE(way(lambda t, u, p: -u), 0, 2, {"lag": stats.uniform(0, 0.5)}, jumps=jumps, times=[1, 2])
    for lag in (0, 0.3):  # a jump at the start applies, and one at a reported time comes after it
        level = lambda t, lag=lag: sum(np.exp(s - t) for s in doses + lag if 0 <= s < t) + 10 * np.exp(0.5 - t)
        np.testing.assert_allclose(solve(problem, {"lag": lag}), [level(1), level(2)], rtol=1e-6)


@both_ways
def test_a_dose_that_sets_until_off(way):
    jumps, until = {lambda p: p["k"]: lambda u, p: [u[0] + 5, u[1]]}, lambda t, u, p: 3 - u[0]
    problem = ODE(way(lambda t, u, p: [-u[0], 1]), [1, 0], 3, K, jumps=jumps, until=until)
    assert solve(problem, {"k": 1.3})[1] == pytest.approx(1.3)


@both_ways
def test_outputs_over_the_path(way):
    outputs = {
        "top": path.maximum(lambda t, u, p: u),
        "bottom": path.minimum(height),
        "end": lambda u, p: u[0],
        "area": path.integral(lambda t, u, p: u[0] ** 2),
        "above": path.integral(lambda t, u, p: u[0] > 0.5),
        "falls": path.first_time(height),
        "never": path.first_time(lambda t, u, p: 2 - u[0]),
    }
    found = solve(ODE(way(lambda t, u, p: [u[1], -u[0]]), [0, 1], 5, {}, output=outputs), {})
    exact = [[1, 1], -1, np.sin(5), 2.5 - np.sin(10) / 4, 2 * np.pi / 3, np.pi, 5]
    assert list(found) == list(outputs)
    np.testing.assert_allclose(np.hstack(list(found.values())), np.hstack(exact), rtol=2e-6)


@both_ways
def test_a_peak_at_a_jump_and_a_series_beside_it(way):
    outputs = {"peak": path.maximum(lambda t, u, p: u), "level": lambda u, p: u}
    problem = ODE(
        way(lambda t, u, p: -p["k"] * u), 1, 1, K, jumps={0.5: lambda u, p: u + 3}, times=[0.5, 1], output=outputs
    )
    mean = expectation(problem, rng=0)
    assert abs(mean.value["peak"] - 3 - decay_mean(0.5)) <= mean.error["peak"]
    assert mean.series == {"level"}


@both_ways
def test_complex_states(way):
    drive = np.array([[0, 1], [1, 0]])
    problem = ODE(way(lambda t, u, p: -1j * p["k"] * drive @ u), [1, 0], 2, K, output=lambda u, p: abs(u[1]) ** 2)
    assert_holds(expectation(problem, rng=0), 0.5 - (np.sin(8) - np.sin(4)) / 8)
    with pytest.raises(TypeError, match="complex"):
        expectation(ODE(way(lambda t, u, p: 1j * u), 1, 1, K))


@both_ways
def test_backward_time(way):
    outputs = {
        "u": lambda u, p: u,
        "when": path.first_time(lambda t, u, p: u - 2),
        "area": path.integral(lambda t, u, p: t),
    }
    jumps = {0.5: lambda u, p: u + 10}
    problem = ODE(way(lambda t, u, p: 2 * t), 4, 0, {}, t_start=2, times=[1, 0], jumps=jumps, output=outputs)
    np.testing.assert_allclose(np.hstack(list(solve(problem, {}).values())), [1, 10, 2**0.5, -2], rtol=1e-6)


def test_an_extreme_just_after_a_switch():
    latest = path.maximum(lambda t, u, p: u if t > 0.5 else 0)
    assert solve(ODE(lambda t, u, p: -u, 1, 1, {}, output=latest), {}) == pytest.approx(np.exp(-0.5), rel=1e-6)


@pytest.mark.parametrize("density", [lambda t: stats.norm.pdf(t, 37.13, 1e-3), stats.norm(37.13, 1e-3).pdf])
def test_a_pulse_from_scipy_stats(density):
    assert solve(ODE(lambda t, u, p: density(t), 1, 100, {}), {}) == pytest.approx(2, rel=2e-6)


def test_untraced_code_meets_the_times_that_it_compares_with():
    rhs = untraced(lambda t, u, p: 1e5 if p["k"] < t < p["k"] + 1e-5 else 0)
    assert solve(ODE(rhs, 1, 10, K), {"k": [1.2, 1.7]}) == pytest.approx([2, 2], rel=1e-6)


def test_a_duration_is_positive_in_backward_time():
    assert solve(
        ODE(lambda t, u, p: 1, 0, -2, {}, output=path.integral(lambda t, u, p: u < -0.5)), {}
    ) == pytest.approx(1.5)
