"""The library among other things in a process: threads, workers, the user's settings and Ctrl-C."""

import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from helpers import cube, decay, epidemic, of_x, run_python, untraced
from scipy import stats
from threadpoolctl import threadpool_info, threadpool_limits

from nnmc_lib import ODE, Model, SolveError, expectation

blas_threads = lambda: [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def test_calls_from_several_threads(tmp_path):
    landing = ODE(
        untraced(lambda t, u, p: -p["k"] * u),
        1,
        1,
        decay().inputs,
        until=lambda t, u, p: u - 0.5,
        output=lambda u, p: u + p["k"],
    )
    smooth = of_x(lambda x: np.exp(x.sum(1)), cube(3), cost=1e-3)
    calls = [
        lambda: expectation(epidemic(), rtol=1e-6, rng=0),
        lambda: expectation(smooth, rtol=1e-5, method="network", rng=0),
        *[lambda: expectation(landing, rtol=1e-2, rng=0)] * 2,
        *[lambda: expectation(smooth, rng=0, checkpoint=tmp_path / "run")] * 2,
    ]
    settings = lambda: (dict(jax.config.values), blas_threads(), list(warnings.filters))
    before = settings()
    with ThreadPoolExecutor(len(calls)) as pool:
        together = [future.result().value for future in [pool.submit(call) for call in calls]]
    assert settings() == before
    assert together == [call().value for call in calls]


@pytest.mark.parametrize("method", ["collocation", "network"])
def test_a_simulator_keeps_its_blas_threads(method):
    seen = set()
    with threadpool_limits(2, "blas"):
        model = of_x(lambda x: seen.update(blas_threads()) or np.exp(x.sum(1)), cube(2))
        expectation(model, rtol=1e-7, method=method, rng=0)
        assert seen == set(blas_threads())


def test_double_precision_that_was_turned_off_is_refused():
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="jax_enable_x64"):
        expectation(decay())


def test_the_users_keras_settings_are_left_alone():
    code = """
        import keras
        from nnmc_lib import Recipe, examples, fit_surrogate
        keras.config.set_dtype_policy("mixed_float16")
        surrogate = fit_surrogate(examples.example1(), solves=20, h=0.5, recipe=Recipe(epochs=3), rng=0)
        p = {"y": [1.234567890123]}
        assert abs(surrogate.model(surrogate.features(p))[0, 0] - surrogate(p)[0]) < 1e-13
        assert (keras.config.floatx(), keras.config.dtype_policy().name) == ("float32", "mixed_float16")
    """
    run_python(code, KERAS_BACKEND="jax")


def test_a_worker_with_a_stale_global_is_refused_but_its_counter_is_not(tmp_path):
    (tmp_path / "simulator.py").write_text(
        "RATE, calls = 1, []\ndef run(p):\n    calls.append(1)\n    return RATE * p['x']\n"
    )
    code = """
        import multiprocessing, simulator
        from concurrent.futures import ProcessPoolExecutor
        from scipy import stats
        from nnmc_lib import Model, expectation
        model = Model(simulator.run, {"x": stats.uniform()}, cost=1e-3)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(expectation(model, rng=0).value == expectation(model, executor=pool, rng=0).value)
            simulator.RATE = 2
            expectation(model, executor=pool, rng=0)
    """
    done = run_python(code, check=False, PYTHONPATH=str(tmp_path))
    assert done.stdout == "True\n"
    assert "worker's simulator.RATE differs" in done.stderr


def test_a_forking_pool_and_jax_get_advice_and_a_dead_worker_is_explained():
    run_python("""
        import multiprocessing, os, pytest
        import jax.numpy as jnp
        from concurrent.futures import ProcessPoolExecutor
        from scipy import stats
        from nnmc_lib import ODE, Model, SolveError, expectation
        inputs = {"k": stats.uniform(1, 1)}
        with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
            with pytest.raises(SolveError, match="spawn"):
                expectation(ODE(lambda t, u, p: -jnp.exp(u.__float__()), 1, 1, inputs), executor=pool)
            with pytest.raises(SolveError, match="worker died"):
                expectation(Model(lambda p: os._exit(1), inputs), executor=pool)
    """)


def test_a_subprocess_that_fails_shows_its_message():
    command = [sys.executable, "-c", "raise SystemExit('mesh is ' + 'inverted')"]
    with pytest.raises(SolveError, match="mesh is inverted"):
        expectation(Model(lambda p: subprocess.run(command, check=True, capture_output=True), {"x": stats.uniform()}))


def test_ctrl_c_ends_a_compiled_solve():
    """Left alone, this solve would take hours, and the process would wait for it."""
    code = """
        import os, signal, threading
        import jax.numpy as jnp, numpy as np
        from nnmc_lib import ODE
        from nnmc_lib.models.integrator import Integrator
        from nnmc_lib.models.steppers import ROSENBROCK, Setting
        engine = Integrator(ODE(lambda t, u, p: jnp.roll(u, 1) - u, np.arange(200), 1, {}, times=np.linspace(0, 1, 99)))
        setting = Setting(ROSENBROCK, 3e-7, rtol=1e-3, scales=(1.0,) * 200)
        engine.kernel(setting)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        engine(setting, np.empty((64, 0)))
    """
    assert "KeyboardInterrupt" in run_python(code, check=False).stderr


def test_old_programs_are_freed():
    run_python("""
        import gc, jax.extend
        from nnmc_lib import ODE, backend, solve
        from nnmc_lib.models import integrator, kernels
        backend.PROGRAMS_KEPT, integrator.KEPT_INTEGRATORS, kernels.MOST_NATIVE_STATES, alive = 2, 2, 0, []
        for rate in range(8):
            solve(ODE(lambda t, u, p: rate / 9 * u, 1, 1, {}), {}, h=0.5)
            gc.collect()
            alive.append(len(jax.extend.backend.get_backend().live_executables()))
        assert alive[-1] == alive[3] > 0, alive
    """)
