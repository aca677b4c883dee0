"""One call's estimation: report, decide, act, until the policy says to stop."""

import dataclasses
import logging
import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnmc_lib import costs
from nnmc_lib.errors import OutOfSolves
from nnmc_lib.estimator import forecast, intervals, policy
from nnmc_lib.estimator.assessment import Assessment
from nnmc_lib.estimator.candidates import Candidate, Design, solving_sampler
from nnmc_lib.estimator.conclusion import Evidence
from nnmc_lib.estimator.goal import Goal, SolverShare
from nnmc_lib.estimator.memory import MOST_NUMBERS, Memory
from nnmc_lib.estimator.methods import BY_KIND, ENUMERATION, METHODS, QMC
from nnmc_lib.estimator.methods.base import ENOUGH, FitRequest, Method, SurrogateMethod
from nnmc_lib.estimator.reports import Budget, FitHistory, Situation, Size
from nnmc_lib.estimator.scouts import Probe, Scouting, Scouts, rare_region
from nnmc_lib.estimator.statistic import Count, Statistic
from nnmc_lib.estimator.terms import SAMPLING, Term
from nnmc_lib.execution.runner import Runner
from nnmc_lib.solvers.checked import accurate_solver
from nnmc_lib.solvers.evaluator import Solver
from nnmc_lib.streams import Purpose
from nnmc_lib.surrogates.coordinates import Coordinates, standard_coordinates
from nnmc_lib.surrogates.selection import Fitted
from nnmc_lib.surrogates.stand_in import StandIn
from nnmc_lib.surrogates.surrogate import Surrogate

logger = logging.getLogger(__name__)

# Set by trial on the benchmark's tuning problems and the coverage benchmark.
FIRST_SHARE = 1 / 4  # the most of a small budget for the solves that come before a surrogate that the user asked for
COUNT_PRECISION = 20  # a count's surrogate must be this much closer: each sample on the wrong side widens the bar
HOPELESS_FIT = 5  # a sparse grid is dropped if finishing with it would take this many times as long as without
TYPICAL_RUNS = 4096  # enough solves to show the outputs' size
EXPLORED_INTEGRANDS, MOST_EXPLORATIONS = 4, 2  # the second reuses the first one's solves, for a region that it missed


class Outcome(NamedTuple):
    """How a call ended: the candidate that gives the result, the last decision, and the solver behind both."""

    candidate: Candidate
    stop: policy.Stop
    solver: Solver


class Estimator:
    """The state of one call. Only this class changes it."""

    def __init__(
        self,
        runner: Runner,
        statistic: Statistic,
        goal: Goal,
        method: Method | None,
        surrogate: Surrogate | None,
        *,
        capped: bool,
    ) -> None:
        """``method`` is None for ``auto``. ``capped`` says that the user set the runner's limit on solves."""
        self._runner, self._statistic, self._goal, self._method, self._capped = runner, statistic, goal, method, capped
        self._given = None if surrogate is None else StandIn(surrogate, runner)
        self._stand_ins = [] if self._given is None else [self._given]
        self._point_sets = self._refinements = 0
        self._scouts = Scouts()
        allowed = METHODS if method is None else [method] if surrogate is None else []
        self._fitters = [m for m in allowed if isinstance(m, SurrogateMethod) and not m.refusal(runner.space)]

    @property
    def surrogate_calls(self) -> int:
        return sum(stand_in.calls for stand_in in self._stand_ins)

    def run(self) -> Outcome:
        """The main loop."""
        fallback = None
        try:
            self._begin(previous=None)
            while True:
                situation = self._situation()
                index = forecast.best_candidate(situation)
                fallback = Outcome(self._candidates[index], policy.stop(situation, index), self._solver)
                action = policy.decide(situation, self._fitters)
                self._announce(situation, index, action)
                if isinstance(action, policy.Stop):
                    return Outcome(self._candidates[action.candidate], action, self._solver)
                self._carry_out(action, situation)
        except OutOfSolves:  # an ODE's hard samples take more solves than the policy can foresee
            if fallback is None:
                raise ValueError(
                    f"max_solves = {self._runner.limit:,} is too few for any error bar on this problem. Allow more."
                ) from None
            return fallback

    def _carry_out(self, action: policy.Action, situation: Situation) -> None:
        match action:
            case policy.Grow(index, term, size):
                self._candidates[index].grow(term, size)
                self._conclude(self._candidates[index])
            case policy.Trace(index, count):
                suspects = self._assess(self._candidates[index]).most_doubted(count)
                self._scouts = self._scouting.trace(self._scouts, suspects)
                self._conclude(*self._candidates)
            case policy.Fit():
                self._fit(action, situation)
            case policy.Explore(index):
                self._explore(self._candidates[index])
            case policy.Enumerate():
                self._open(Design(ENUMERATION, self._fresh_points()))
            case policy.Refine(index):
                self._refinements += 1
                self._begin(previous=self._candidates[index])

    # Starting

    def _begin(self, previous: Candidate | None) -> None:
        """Choose the time step, open the first candidates and send out the scouts.

        A restart with a finer step keeps the surrogate and the proposal of the ``previous`` best candidate.
        """
        value = None if previous is None else previous.conclusion.value
        runner, accuracy = self._runner, SolverShare(self._goal, self._statistic, value)
        self._solver = accurate_solver(runner, accuracy, runner.stream.child(Purpose.PILOT))
        self._memory, self._fits, self._candidates = Memory(self._solver), FitHistory(), list[Candidate]()
        self._scouting, self._scouts = Scouting(runner, self._statistic, self._memory), Scouts()
        self._explorers: Probe | None = None
        self._last_fit: Fitted | None = None
        self._explorations, self._hits, self._plain_samples = 0, np.zeros(1, bool), math.inf
        points = self._fresh_points()
        if policy.enumerates_at_once(self._cases, self._budget):
            self._open(Design(ENUMERATION, points))
            return
        scouts = 0 if isinstance(self._statistic, Count) else policy.scout_count(self._budget)
        plain = self._method if self._method and not isinstance(self._method, SurrogateMethod) else QMC
        if previous is not None:
            design = previous.design
        else:
            design = Design(plain if self._given is None else BY_KIND[self._given.surrogate.kind], points, self._given)
        if design.surrogate is None:
            share = FIRST_SHARE if isinstance(self._method, SurrogateMethod) else 1 - policy.SCOUTING_SHARE
            self._open(Design(plain, points, None, design.proposal), share)
        else:
            design = dataclasses.replace(design, points=points, widened=True)
            size = self._open(design, 1 - policy.SCOUTING_SHARE)
            if self._method is None:  # plain sampling of the same points is free, and may do better
                self._open(dataclasses.replace(design, method=plain, surrogate=None), size=size)
        scouts = min(scouts, self._budget.affordable // 2)  # the other half is kept for tracing them
        self._scouts = self._scouting.scout(runner.stream.child(Purpose.SCOUTS), scouts)
        self._conclude(*self._candidates)

    def _fresh_points(self) -> int:
        self._point_sets += 1
        return self._point_sets - 1

    def _open(self, design: Design, share: float = 1, size: Size | None = None) -> Size:
        """Add a candidate, with its first solves."""
        runner = self._runner
        sampler = solving_sampler(design, runner, self._statistic)
        if sampler.count is not None:
            size = Size(1, sampler.count)
        if (size := size or policy.first_size(self._budget, independent=sampler.independent, share=share)) is None:
            raise OutOfSolves
        if not self._statistic.centre.size:
            outputs = Term(SAMPLING, runner, self._statistic, sampler, self._memory).first_outputs(size)
            self._statistic = self._statistic.calibrated(outputs, runner.layout)
        extremes = [probe for candidate in self._candidates for probe in candidate.sampled[0].extremes]
        self._scouts = self._scouts.joined_by(extremes)
        candidate = Candidate(design, runner, self._statistic, sampler, self._memory)
        candidate.grow(0, size)
        self._conclude(candidate)
        self._candidates.append(candidate)
        return size

    def _conclude(self, *candidates: Candidate) -> None:
        for candidate in candidates:
            candidate.conclude(Evidence(self._runner, self._memory, self._scouts), self._goal)

    # Reporting

    @property
    def _budget(self) -> Budget:
        runner, copies = self._runner, self._statistic.copies
        return Budget(
            solve_seconds=self._solver.seconds,
            overhead=costs.sample_overhead(runner.space.dimension, max(runner.layout.size, 1)),
            copies=copies,
            affordable=int((runner.limit - runner.solves) // (copies * self._solver.solves)),
            capped=self._capped,
        )

    @property
    def _cases(self) -> float:
        """How many cases may be listed in place of sampling. A method that the user names is kept, but for a table."""
        space = self._runner.space
        listable = self._method is None or space.table_rows or not space.groups
        return space.case_count if listable and self._statistic.cubes == 1 else math.inf

    def _assess(self, candidate: Candidate) -> Assessment:
        return Assessment(candidate, self._runner, self._goal, self._budget, self._candidates)

    def _situation(self) -> Situation:
        latest = self._stand_ins[-1] if self._fits.methods and self._stand_ins else None
        is_latest = lambda candidate: latest is not None and candidate.design.surrogate is latest
        return Situation(
            candidates=tuple(self._assess(c).report(latest_fit=is_latest(c)) for c in self._candidates),
            budget=self._budget,
            runs=self._memory.runs,
            inputs=self._runner.space.width,
            outputs=self._runner.layout.size,
            varied=bool(self._memory.varied.any()),
            cases=self._cases,
            explorers=self._explorers_needed,
            fits=self._fits,
            needs_surrogate=isinstance(self._method, SurrogateMethod),
            solver_confirmed=self._solver.confirmed,
            refinements=self._refinements,
        )

    @property
    def _explorer_count(self) -> int:
        """Where solves are nearly free it takes half of a first sample, since a truer direction saves many."""
        return max(self._scouting.fewest_explorers, forecast.fewest_samples(self._budget) // 2)

    @property
    def _explorers_needed(self) -> int | None:
        """The solves that seeking a proposal would take: 0 if they have been made, and None if it can't be done."""
        statistic, plain_monte_carlo = self._statistic, self._method is not None and self._method.sampler.independent
        if not self._scouting.can_explore or isinstance(statistic, Count) or plain_monte_carlo:
            return None
        too_large = self._explorer_count * statistic.copies * self._runner.layout.size > MOST_NUMBERS
        if too_large or self._explorations == MOST_EXPLORATIONS:
            return None
        return self._explorer_count if self._explorers is None else 0

    def _announce(self, situation: Situation, index: int, action: policy.Action) -> None:
        name, report = self._candidates[index].design.method.name, situation.candidates[index]
        status = f"{name}, error {report.excess + report.untraced:.3g} times the tolerance"
        logger.info("After %d solves, candidate %d leads: %s. Next: %s", self._runner.solves, index, status, action)
        logger.debug("%s", situation)
        self._runner.progress.show("fitting a surrogate" if isinstance(action, policy.Fit) else status)

    # New candidates

    def _fit(self, action: policy.Fit, situation: Situation) -> None:
        """The surrogate trains on earlier solves, and its residual is measured on fresh points."""
        best, runner = self._candidates[action.candidate], self._runner
        request = self._fit_request(action, situation)
        self._last_fit = fitted = action.method.fit(request)
        error = float((fitted.approximation.expected_error / request.tolerance).max())
        self._fits = dataclasses.replace(
            self._fits,
            methods=(*self._fits.methods, action.method.name),
            seconds=self._fits.seconds + fitted.seconds,
            accurate=error <= action.plan.target,
        )
        if action.method.repeats:
            allowed = max(action.plan.seconds, costs.LEAST_FIT)
            self._fits = dataclasses.replace(self._fits, last_runs=action.plan.runs, last_seconds=allowed)
        elif not situation.needs_surrogate:
            to_go = forecast.seconds_to_go(request.best.solving, situation.budget)
            if request.payoff.seconds(error, True, fitted.approximation.seconds) > HOPELESS_FIT * to_go:
                return
        variables, no_runs = tuple(runner.space.variables), fitted.runs[:0]
        surrogate = Surrogate(
            fitted.approximation, variables, runner.layout, fitted.history, fitted.runs, no_runs, runner.solves
        )
        self._stand_ins.append(StandIn(surrogate, runner))
        points, proposal = self._fresh_points(), best.design.proposal
        method = action.method if situation.needs_surrogate else BY_KIND[surrogate.kind]
        self._open(Design(method, points, self._stand_ins[-1], proposal, proposal, widened=True, own_fit=True))

    def _fit_request(self, action: policy.Fit, situation: Situation) -> FitRequest:
        runner, statistic, budget = self._runner, self._statistic, situation.budget
        best, outputs = situation.candidates[action.candidate], self._memory.training_set(TYPICAL_RUNS).outputs
        value = self._candidates[action.candidate].conclusion.value
        tolerance = self._goal.in_outputs(statistic, outputs, runner.layout, value)
        tolerance = np.maximum(tolerance, 1e-14 * abs(outputs).max(0) + 1e-290)  # no finer than rounding, nor zero
        if best.surrogate_runs is None:  # what sampling needs without a surrogate is what averaging one does
            self._plain_samples = forecast.needed_samples(best.solving, budget)
        # Samples grow as the residual's spread to the power 1 / rate, and the fewest suffice at a spread of ENOUGH.
        payoff = costs.Payoff(
            samples=intervals.FEWEST_SAMPLES / ENOUGH ** (1 / costs.RESIDUAL_RATE),
            solve=budget.sample_seconds,
            overhead=budget.copies * budget.overhead,
            copies=budget.copies,
            averaging_samples=min(self._plain_samples, forecast.VAST),
            exact_means=statistic.linear and self._coordinates.rule_nodes(runner.space) is not None,
        )
        return FitRequest(
            plan=action.plan,
            situation=situation,
            best=best,
            space=runner.space,
            coordinates=self._coordinates,
            memory=self._memory,
            solver=self._solver,
            tolerance=tolerance / (COUNT_PRECISION if isinstance(statistic, Count) else 1),
            payoff=payoff,
            stream=runner.stream,
            earlier=self._last_fit,
        )

    @cached_property
    def _coordinates(self) -> Coordinates:
        return standard_coordinates(self._runner.space)

    def _explore(self, candidate: Candidate) -> None:
        """Find where the candidate's worst integrands are large, and open one that samples there."""
        if self._explorers is None:
            self._explorers = self._scouting.explore(
                self._runner.stream.child(Purpose.EXPLORATION), self._explorer_count
            )
        candidate.explored, term = True, candidate.sampled[0]
        self._explorations += 1
        integrands = term.at(self._explorers, intervals.unseen_share(self._goal.confidence, term.size.samples))
        for column in self._assess(candidate).worst_integrands(EXPLORED_INTEGRANDS):
            self._hits = self._hits | rare_region(abs(integrands[:, column] - term.tally.moments.mean[column]))
        proposal = self._scouting.proposal(self._explorers, self._hits)
        logger.info("%d explorers lie in a rare region, which %s covers.", self._hits.sum(), proposal)
        self._open(dataclasses.replace(candidate.design, points=self._fresh_points(), proposal=proposal))
