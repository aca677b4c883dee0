import dataclasses
import tracemalloc

import numpy as np
import pytest
from helpers import SEIR_MEAN, assert_holds, cube, decay, decay_mean, epidemic, of_x, run_python
from scipy import stats

from benchmarks.known_answers import MEANS
from benchmarks.suite import SUITE, as_model
from nnmc_lib import ODE, Model, SolveError, ToleranceWarning, examples, expectation, std
from nnmc_lib.estimate import with_error


def counted(func, distribution, **options):
    """A model, and the list of the inputs that it has been called on."""
    seen = []
    return of_x(lambda x: seen.extend(x) or func(x), distribution, **options), seen


@pytest.mark.parametrize("method", ["auto", "mc", "qmc", "collocation", "polynomial", "network"])
def test_every_method_solves_the_epidemic(method):
    rtol = 2e-3 if method == "mc" else 1e-4
    mean = expectation(epidemic(), rtol=rtol, method=method, rng=0)
    assert_holds(mean, SEIR_MEAN)
    assert mean.error <= rtol * mean.value
    assert method in ("auto", mean.method)
    assert mean.error == pytest.approx(sum(mean.errors.values()))


def test_coverage_over_seeds():
    problems = [known for name, known in MEANS.items() if not name.startswith("ODE")]
    hits = [known.covered(rng=seed, method="qmc")[0] for known in problems for seed in range(12)]
    assert np.mean(hits) >= 0.98


def test_coverage_with_the_fewest_samples():
    known = MEANS["step at 0.501, 2 uniform"]
    costly = Model(known.problem.func, known.problem.inputs, vectorized=True, cost=1)
    known = dataclasses.replace(known, problem=costly, tolerance={"rtol": 0.05})
    assert all(known.covered(rng=seed, method="qmc")[0] for seed in range(40))


@pytest.mark.parametrize("name", ["smooth, 10 normal", "kinked, 3 uniform", "skewed, 4 lognormal"])
def test_coverage_with_networks(name):
    assert sum(MEANS[name].covered(rng=seed, method="network")[0] for seed in range(8)) >= 7


def test_a_learnt_jump_keeps_a_floor_under_the_bar():
    mean = expectation(of_x(lambda x: x + (x > 0.3337), cost=0.01), rtol=1e-2, method="network", rng=0)
    assert_holds(mean, 1.5 - 0.3337)
    assert mean.error > 0.5 / mean.solves


def test_a_costly_model_gets_a_surrogate_and_few_solves():
    mean = expectation(as_model(SUITE["Projectile"], cost=1), rtol=1e-5, rng=0)
    assert_holds(mean, SUITE["Projectile"].mean)
    assert mean.method == "network"
    assert mean.solves < 2000


def test_an_output_that_is_always_zero_does_not_spoil_a_surrogate():
    model = of_x(lambda x: np.outer(np.exp(x.sum(1)), [0, 1, 2]) + np.outer(x[:, 0], [0, 0, 1]), cube(4), cost=1)
    mean = expectation(model, rtol=1e-5, rng=0)
    assert_holds(mean, (np.e - 1) ** 4 * np.array([0, 1, 2]) + [0, 0, 0.5])
    assert mean.solves < 3000


def test_every_solve_is_counted_and_none_trains_and_measures():
    model, seen = counted(lambda x: np.exp(x.sum(1)), cube(4), cost=1)
    mean = expectation(model, rtol=1e-5, method="network", rng=0)
    assert mean.solves == len(seen) == len(np.unique(seen, axis=0))
    trained = {row.tobytes() for row in mean.surrogate.training_data[0]["x"]}
    assert not trained & {row.tobytes() for row in seen[-512:]}


@pytest.mark.parametrize("method", ["auto", "mc", "qmc", "collocation", "polynomial", "network"])
@pytest.mark.parametrize("limit", [100, 700])
def test_max_solves_is_a_hard_cap_that_gets_used(method, limit):
    model, seen = counted(lambda x: abs(x.sum(1) - 1), cube(2), cost=1e-3)
    with pytest.warns(ToleranceWarning, match="max_solves"):
        mean = expectation(model, rtol=1e-8, method=method, max_solves=limit, rng=0)
    assert 0.8 * limit <= mean.solves == len(seen) <= limit
    assert_holds(mean, 1 / 3, converged=False)


def test_max_solves_includes_the_pilot():
    with pytest.warns(ToleranceWarning):
        mean = expectation(examples.example3(), max_solves=300, rng=0)
    assert mean.solves <= 300
    assert_holds(mean, examples.exact_mean(3), converged=False)
    with pytest.raises(ValueError, match="too few"):
        expectation(examples.example3(), max_solves=10)


def test_seeds():
    first, again, other = (expectation(epidemic(), rtol=1e-5, method="network", rng=rng) for rng in (3, 3, 4))
    assert (first.value, first.error, first.solves) == (again.value, again.error, again.solves)
    assert first.value != other.value


def test_dict_outputs_and_tolerances():
    times = np.linspace(0, 1, 5)
    problem = decay(times=times, output=lambda u, p: {"path": u, "zero": p["k"] - 1.5, "pair": u[1:3]})
    mean = expectation(problem, rtol=1e-5, atol={"zero": 1e-6}, rng=0)
    assert mean.converged
    assert mean.series == {"path"}
    for key, truth in {"path": decay_mean(times), "zero": 0, "pair": decay_mean(times[1:3])}.items():
        low, high = mean.interval[key]
        assert np.all((low <= truth) & (truth <= high))
    frame = mean.to_frame()
    assert list(frame.loc[frame.output == "path", "time"]) == list(times)
    assert len(frame) == 8


def test_a_series_is_judged_against_its_largest_value_but_states_are_not():
    sizes, times = np.array([1, 1e-6, 1e-12]), np.array([0.1, 0.5, 1])
    states = ODE(lambda t, u, p: -p["k"] * u, sizes, 1, decay().inputs, times=times, output=lambda u, p: u[:, -1])
    mean = expectation(states, rtol=1e-4, rng=0)
    assert not mean.series
    assert_holds(mean, sizes * decay_mean())
    assert np.all(mean.error <= 1e-4 * mean.value)


@pytest.mark.parametrize("problem", [
    ODE(lambda t, u, p: -u, lambda p: p["x"], 1, {"x": stats.norm()}),
    of_x(lambda x: np.sign(x.prod(1)), stats.norm(np.zeros(5))),
])  # fmt: skip
def test_a_zero_mean_stops_and_names_atol(problem):
    with pytest.warns(ToleranceWarning, match="atol"):
        assert_holds(expectation(problem, rng=0), 0, converged=False)
    assert_holds(expectation(problem, atol=1e-2, rng=0), 0)


def test_a_zero_component_does_not_stop_the_others():
    with pytest.warns(ToleranceWarning, match="atol"):
        mean = expectation(of_x(lambda x: np.c_[x[:, 0] - 0.5, x.max(1)], cube(4)), rtol=1e-4, rng=0)
    assert_holds(mean, [0, 0.8], converged=False)
    assert mean.error[1] <= 0.8e-4


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "problem",
    [
        of_x(lambda x: 1 / x, stats.norm()),
        of_x(lambda x: 1e6 + x, stats.cauchy()),
        of_x(lambda x: 1 / x[:, 0], cube(3)),
    ],
)
def test_no_finite_mean(problem, seed):
    with pytest.warns(ToleranceWarning, match="heavy"):
        mean = expectation(problem, rng=seed)
    assert (mean.converged, mean.error) == (False, np.inf)


def test_a_stated_constant_takes_the_least_sample():
    mean = expectation(Model(lambda p: 3.7, {"x": stats.norm()}, bounds=(3.7, 3.7)), rtol=1e-12, rng=0)
    assert (mean.value, mean.solves, mean.converged) == (3.7, 512 + 64, True)
    assert_holds(expectation(ODE(lambda t, u, p: -p["k"] * u, 1, 1, {"k": 2}), rtol=1e-8), np.exp(-2))


@pytest.mark.parametrize("kind", [bool, float])
def test_an_indicator_that_never_varied_keeps_the_binomial_bound(kind):
    mean = expectation(of_x(lambda x: (abs(x - 0.3) < 5e-8).astype(kind)), atol=1e-3, rng=0)
    assert_holds(mean, 1e-7)
    assert mean.error >= 4.6 / mean.solves


def test_an_array_of_zeros_and_ones_keeps_the_binomial_bound():
    assert_holds(expectation(of_x(lambda x: 1.0 * np.c_[x < 1e-7, x < 0.5]), atol=1e-3, rng=0), [1e-7, 0.5])


def test_a_rare_event_is_not_a_heavy_tail():
    for seed in range(10):
        assert_holds(expectation(of_x(lambda x: 1.0 * (x > 0.999), cost=1), atol=1e-3, method="qmc", rng=seed), 1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_rare_values_of_discrete_inputs_are_not_missed(seed):
    def mean(distribution, **options):
        model = Model(lambda p: 100 + p["x"] + p["rare"], {"x": stats.uniform(), "rare": distribution}, vectorized=True)
        return expectation(model, rtol=1e-2, rng=seed, **options)

    atoms = lambda values, masses: stats.rv_discrete(values=(values, masses))
    assert_holds(mean(atoms([0, 1e5], [1 - 1e-4, 1e-4]), method="network"), 110.5)
    assert_holds(mean(atoms([0, 1, 1e6], [0.5, 0.5 - 1e-5, 1e-5])), 111 - 1e-5)
    assert mean(stats.bernoulli(1e-9)).solves < 10_000
    with pytest.warns(ToleranceWarning):
        assert_holds(mean(atoms([0, 1e7], [1 - 1e-6, 1e-6]), max_solves=2000), 110.5, converged=False)


@pytest.mark.parametrize("method", ["qmc", "network", "collocation"])
@pytest.mark.parametrize("scale", [1e-200, 1e-30, 1e30, 1e200])
def test_scale_does_not_change_relative_accuracy(scale, method):
    mean = expectation(of_x(lambda x: scale * np.exp(x.sum(1)), cube(2)), rtol=1e-5, method=method, rng=0)
    assert_holds(mean, scale * (np.e - 1) ** 2)
    assert mean.solves < 1e6


def test_a_tolerance_near_rounding():
    assert_holds(expectation(of_x(np.exp), rtol=1e-12, rng=0), np.e - 1)
    assert_holds(expectation(of_x(lambda x: x, stats.lognorm(1)), rtol=1e-9, rng=0), np.exp(0.5))
    with pytest.warns(ToleranceWarning, match="rounding"):
        assert_holds(expectation(of_x(np.exp), rtol=0, atol=1e-20, rng=0), np.e - 1, converged=False)


def test_a_tolerance_out_of_reach_stops_early():
    with pytest.warns(ToleranceWarning, match="would take"):
        mean = expectation(of_x(lambda x: x), rtol=1e-7, method="mc", rng=0)
    assert_holds(mean, 0.5, converged=False)


def test_failed_solves_are_never_dropped():
    with pytest.raises(SolveError, match=r"\d+ of the last \d+ solves failed, one of them at x=0\.9"):
        expectation(of_x(lambda x: np.where(x > 0.9, np.nan, x)), rng=0)
    with pytest.raises(SolveError, match=r"ZeroDivisionError.* at x=0\.9") as raised:
        expectation(Model(lambda p: 1 / (p["x"] < 0.9), {"x": stats.uniform()}), rng=0)
    assert isinstance(raised.value.__cause__, ZeroDivisionError)


def test_outputs_of_changing_shape_are_refused_with_both_shapes():
    with pytest.raises(ValueError, match=r"\(2,\).*\(3,\)|\(3,\).*\(2,\)"):
        expectation(Model(lambda p: np.ones(2 + (p["x"] < 0.9)), {"x": stats.uniform()}), rng=0)
    with pytest.raises(ValueError, match="first axis"):
        expectation(of_x(lambda x: [x, x]))


def test_dict_order_may_change_between_samples():
    func = lambda p: {"a": 1.0, "b": 2.0} if p["x"] < 0.5 else {"b": 2.0, "a": 1.0}
    for cost in (1, 1e-6):
        assert expectation(Model(func, {"x": stats.uniform()}, cost=cost), rtol=0.1, rng=0).value == {"a": 1, "b": 2}


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_model_may_change_its_arguments(vectorized):
    def func(p):
        p["c"] += 1
        p["x"] *= 2
        return p["x"].sum(-1) + p["c"].sum()

    model = Model(func, {"x": cube(2), "c": np.zeros(3)}, vectorized=vectorized)
    assert_holds(expectation(model, rtol=1e-6, rng=0), 5)


def test_memory_is_bounded_for_long_series():
    def peak(limit):
        tracemalloc.start()
        with pytest.warns(ToleranceWarning):
            expectation(of_x(lambda x: np.outer(x, np.ones(1000))), rtol=1e-9, method="mc", max_solves=limit, rng=0)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(100_000) < 1.2 * peak(25_000)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"rtol": 1e-16}, ValueError, "rounding"),
        ({"rtol": 0}, ValueError, "positive atol"),
        ({"rtol": -1}, ValueError, "negative"),
        ({"rtol": np.nan}, ValueError, "finite"),
        ({"atol": "small"}, TypeError, "atol"),
        ({"atol": {"a": 1}}, ValueError, "not a dict"),
        ({"atol": [1, 2]}, ValueError, "shape"),
        ({"confidence": 99}, ValueError, "below 1"),
        ({"method": "sobol"}, ValueError, "one of"),
        ({"max_solves": 0}, ValueError, "max_solves"),
        ({"executor": 4}, TypeError, "Executor"),
    ],
)
def test_wrong_options(options, error, message):
    with pytest.raises(error, match=message):
        expectation(decay(), **options)


def test_a_misspelt_option_is_named():
    with pytest.raises(TypeError, match=r"no option 'seed'.*rng"):
        std(decay(), seed=0)


def test_limits_are_refused_quickly():
    with pytest.raises(ValueError, match="Collocation"):
        expectation(of_x(np.sum, cube(60)), method="collocation")
    with pytest.raises(ValueError, match="takes from 1 to 500"):
        expectation(of_x(np.sum, cube(600)), method="network")
    with pytest.raises(ValueError, match="limit"):
        of_x(np.sum, cube(20_000))
    with pytest.raises(ValueError, match="1,000,000"):
        expectation(Model(lambda p: np.zeros(2_000_000), {"x": stats.norm()}))


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (18.107679, 1.234e-3, "18.1077 ± 0.0013"),
        (1234.6, 21, "1235 ± 21"),
        (2.5e-30, 1e-33, "2.5000e-30 ± 1.0e-33"),
        (1, np.inf, "1 ± inf"),
    ],
)
def test_digits_follow_the_error(value, error, text):
    assert with_error(value, error) == text


def test_the_summary_says_what_the_interval_is():
    text = str(expectation(decay(), rng=0))
    assert all(part in text for part in ["mean = 0.23", "99%", "not the output's spread", "time step", "RK4"])


def test_long_runs_show_progress_and_short_ones_do_not():
    code = """
        import sys, time
        from scipy import stats
        from nnmc_lib import Model, expectation
        model = Model(lambda p: time.sleep(float(sys.argv[1])) or p["x"], {"x": stats.uniform()})
        expectation(model, rtol=0.1, progress=sys.argv[2] == "on" or None)
    """
    assert " solves" in run_python(code, 0.006, "on").stderr
    assert run_python(code, 0.006, "not a terminal").stderr == ""
