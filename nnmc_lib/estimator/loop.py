"""One call's estimation: report, decide, act, until the policy says to stop."""

import dataclasses
import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nnmc_lib import costs
from nnmc_lib.errors import OutOfSolves
from nnmc_lib.estimate import Contribution, Shortfall
from nnmc_lib.estimator import allocation, forecast, policy, splitting
from nnmc_lib.estimator.announcements import Announcer
from nnmc_lib.estimator.candidates import Candidate
from nnmc_lib.estimator.conclusion import Conclusion
from nnmc_lib.estimator.draws_error import RUNS, draws_error
from nnmc_lib.estimator.goal import SolverShare
from nnmc_lib.estimator.methods import IMPORTANCE
from nnmc_lib.estimator.rare.blend import Blend
from nnmc_lib.estimator.rare.search import Search
from nnmc_lib.estimator.refinement import Refinement
from nnmc_lib.estimator.reports import Situation
from nnmc_lib.estimator.scouts import Scouting
from nnmc_lib.estimator.statistic import Statistic
from nnmc_lib.estimator.summand import Call, Role, Summand
from nnmc_lib.estimator.telescope import Telescope
from nnmc_lib.estimator.terms import Term
from nnmc_lib.inputs.points import normal_scores, sobol_points
from nnmc_lib.solvers.choosing import accurate_solver
from nnmc_lib.solvers.evaluator import Solver
from nnmc_lib.solvers.hierarchies import hierarchy_for
from nnmc_lib.solvers.levels import Correction
from nnmc_lib.streams import Purpose
from nnmc_lib.surrogates.companion import CheaperModel, ScaledCompanion
from nnmc_lib.surrogates.runs import Runs
from nnmc_lib.surrogates.surrogate import Surrogate

logger = logging.getLogger(__name__)

KNOWN_RUNS = 128  # ordinary solves, from which the surrogate of a search starts


class Outcome(NamedTuple):
    """How a call stands, or ended."""

    conclusion: Conclusion
    leaders: tuple[Candidate, ...]  # one for each summand
    shortfall: Shortfall | None
    needed: float = 0  # for ``OUT_OF_REACH``, the samples that it would take


class Estimator:
    """Splits a call into summands, and improves them. A problem with no levels and no companion has just one."""

    def __init__(self, call: Call, statistic: Statistic, given: Surrogate | CheaperModel | None) -> None:
        self._call, self._runner, self._statistic = call, call.runner, statistic
        self._surrogate = given if isinstance(given, Surrogate) else None
        self._cheaper = given if isinstance(given, CheaperModel) else None
        self._companion: Solver | None = None
        self._announcer = Announcer(call.runner)
        self.summands: list[Summand] = []
        self.refinement: Refinement | None = None
        self._search = Search(call.runner, call.goal, self._announcer.search, forced=call.method is IMPORTANCE)
        self._stream, self._restarts, self._earlier_calls = call.runner.stream, 0, 0

    def run(self) -> Outcome:
        outcome = None
        try:
            self._begin()
            for outcome in self._improve():  # noqa: B007
                pass
        except OutOfSolves:  # an ODE's hard samples take more solves than the policy can foresee
            pass
        if outcome is None:
            raise ValueError(
                f"max_solves = {self._runner.limit:,} is too few for any error bar on this problem. Allow more."
            )
        return outcome

    # Splitting

    def _begin(self) -> None:
        runner = self._runner
        if (hierarchy := hierarchy_for(runner, lambda: splitting.pilot_values(runner))) is None:
            solver = self._solver = self._accurate_solver(None)
        else:
            self._announcer.pilot(splitting.PILOT_ROWS, hierarchy.levels[:2], "to find the coarsest useful level")
            coarsest = splitting.coarsest_useful(hierarchy, splitting.pilot_values(runner))
            self.refinement, solver = Refinement(hierarchy, coarsest, runner), hierarchy.levels[coarsest]
        self._screen(solver)
        self._companion = None if self._cheaper is None else self._useful_companion(self._cheaper, solver)
        self._open_all(solver)

    def _screen(self, solver: Solver) -> None:
        runner, statistic, samples = self._runner, self._statistic, self._statistic.screening_samples
        if 0 < samples * statistic.copies * solver.solves <= policy.SCOUTING_SHARE * (runner.limit - runner.solves):
            self._announcer.pilot(samples * statistic.copies, [solver], "to find the inputs that matter")
            unit = sobol_points(
                statistic.cubes * runner.space.dimension, self._stream.child(Purpose.SCREENING), samples
            )
            outputs = Scouting(runner, statistic, solver).solve(unit, np.ones(samples)).solved.outputs
            self._statistic = statistic.screened(outputs, runner.layout, self._call.goal.absolute(runner.layout))

    def _open_all(self, solver: Solver) -> None:
        if self._companion is None:
            self._open(solver, Role.WHOLE if self.refinement is None else Role.COARSEST)
        else:
            self._open(self._companion, Role.COMPANION, Purpose.COMPANION)
            self._open(self._less_companion(solver), Role.REMAINDER)
        if self.refinement is not None:
            self._add_level(self.refinement)
            self._add_level(self.refinement)

    def _accurate_solver(self, value: np.ndarray | None) -> Solver:
        statistic = self.summands[0].statistic if self.summands else self._statistic
        accuracy = SolverShare(self._call.goal, statistic, value)
        return accurate_solver(self._runner, accuracy, self._runner.stream.child(Purpose.PILOT))

    def _useful_companion(self, cheaper: CheaperModel, solver: Solver) -> ScaledCompanion | None:
        self._announcer.pilot(splitting.PILOT_ROWS, [solver], "to fit the companion's weight")
        values = splitting.pilot_values(self._runner)
        outputs = solver(values).outputs
        companion, cheap = ScaledCompanion.fit(cheaper, values, outputs, self._runner.layout, solver.seconds)
        fits_only_whole = self._call.method is None and not self._statistic.linear
        worth = splitting.WORTH_THE_SURROGATES if fits_only_whole else splitting.WORTH_SPLITTING
        useful = splitting.splitting_pays(cheap, outputs, companion.seconds / solver.seconds, worth)
        logger.info("The companion is %s.", "used" if useful else "dropped, since it wouldn't repay its solves")
        return companion if useful else None

    def _less_companion(self, solver: Solver) -> Solver:
        return solver if self._companion is None else Correction(solver, self._companion, counted=False)

    def _add_level(self, refinement: Refinement) -> None:
        self._open(refinement.add_level(), Role.REFINEMENT, Purpose.LEVEL, refinement.finest)
        if refinement.levels[-1].resolution > refinement.hierarchy.learnable:
            self.summands[-1].fitters = []

    def _open(self, solver: Solver, role: Role, *stream: int) -> None:
        statistic, given = (self.summands[0].statistic, None) if self.summands else (self._statistic, self._surrogate)
        summand = Summand(self._call, statistic, solver, self._stream.child(*stream), role, given)
        self._announcer.first_look(summand)
        summand.begin()
        self.summands.append(summand)

    # Rare events

    def _sought(self, outcome: Outcome) -> bool:
        """Search for an event that holds the call up, if there is one. Returns whether that gave a new proposal."""
        search, space = self._search, self._runner.space
        if self._call.method not in (None, IMPORTANCE):
            return False
        summand, term = self._solving(outcome)
        event = search.next_event(
            summand.statistic, outcome.conclusion, term.size.samples, summand.budget.sample_seconds
        )
        surprises = [unit for leader in outcome.leaders for unit in leader.sampled[0].surprises]
        if event is None and surprises and outcome.shortfall is not None:
            event = search.event_again()
        if event is None:
            return False
        hints = normal_scores(np.reshape(surprises, (-1, space.dimension)))
        if self.refinement is not None:
            hierarchy = self.refinement.hierarchy
            return search.seek(event, hierarchy.levels[hierarchy.searched], hints, rough=hierarchy.noiseless)
        values, _, solved = summand.memory.first_solves(KNOWN_RUNS)
        return search.seek(event, self._solver, hints, runs=Runs.unweighted(values, solved.outputs)[:KNOWN_RUNS])

    def _solving(self, outcome: Outcome) -> tuple[Summand, Term]:
        """The first summand that solves the problem itself, and its leading term."""
        index = next(index for index, summand in enumerate(self.summands) if summand.outlook.first_hand)
        return self.summands[index], outcome.leaders[index].sampled[0]

    def _restart(self) -> None:
        """On fresh points of the search's proposal."""
        proposal, self._restarts = self._search.proposal, self._restarts + 1
        assert proposal is not None
        self._call = dataclasses.replace(self._call, proposal=proposal)
        self._stream = self._runner.stream.child(Purpose.IMPORTANCE, self._restarts)
        self._earlier_calls += sum(summand.surrogate_calls for summand in self.summands)
        self._statistic, self._surrogate, self.summands = self.summands[0].statistic, None, []
        self._companion = self._search.surrogate
        if self.refinement is None:
            self._open_all(self._solver)
            return
        hierarchy = self.refinement.hierarchy
        coarsest = splitting.coarsest_for_event(hierarchy, proposal, self._runner)
        self.refinement = Refinement(hierarchy, coarsest, self._runner)
        self._open_all(hierarchy.levels[coarsest])

    def _out_of_sight(self, outcome: Outcome) -> bool:
        """Whether all that is left is an event which neither the search nor the samples have met."""
        found, (summand, term) = outcome.conclusion, self._solving(outcome)
        if outcome.shortfall is None or not self._search.unreached.any():
            return False
        met = found.error() <= self._call.goal.tolerance(found.value, self._runner.layout)
        unseen = self._search.unreached & (summand.statistic.tails(found.means) == 0)
        # A search that covered a likelier event leaves a bound which more costly solves would hardly improve.
        samples, gave_up = term.size.samples, outcome.shortfall in (Shortfall.NEAR_ZERO, Shortfall.NEVER_VARIED)
        patient = gave_up or samples * summand.budget.sample_seconds > costs.PATIENCE
        tried = patient and (self._call.proposal is not None or samples >= forecast.PATIENT_SAMPLES)
        return bool(tried and (met | unseen).all() and not met.all())

    # Improving. Each step gives the outcome if the call had to end there.

    def _improve(self) -> Iterator[Outcome]:
        while True:
            for outcome in self._improve_one() if len(self.summands) == 1 else self._improve_many():
                yield outcome
                if self._sought(outcome):
                    break
                if self._out_of_sight(outcome):
                    yield outcome._replace(shortfall=Shortfall.NOT_REACHED)
                    return
            else:
                return
            before = self.summands, self.refinement, self._companion
            try:
                self._restart()
            except OutOfSolves:  # the last outcome stands, and must be described as it was
                self.summands, self.refinement, self._companion = before
                raise

    def _improve_one(self) -> Iterator[Outcome]:
        (summand,) = self.summands
        while True:
            situation = summand.situation()
            index, action = forecast.best_candidate(situation), policy.decide(situation, summand.fitters)
            self._announcer.step(summand, situation, index, action)
            stop = action if isinstance(action, policy.Stop) else policy.stop(situation, index)
            best = summand.candidates[stop.candidate]
            yield Outcome(best.conclusion, (best,), stop.shortfall, stop.needed)
            if stop is action:
                return
            self._carry_out(summand, action, situation)

    def _improve_many(self) -> Iterator[Outcome]:
        telescope, refinement = Telescope(self._call, self.refinement), self.refinement
        while True:
            for summand in self.summands[len(telescope.summands) :]:
                telescope.add(summand)
            telescope.conclude()
            standing = telescope.standing()
            order = allocation.decide(standing)
            yield Outcome(
                telescope.conclusion, tuple(telescope.leaders), allocation.shortfall(standing), telescope.needed
            )
            match order:
                case allocation.Finish():
                    if not telescope.audit():
                        return
                case allocation.AddLevel():
                    assert refinement is not None
                    self._add_level(refinement)
                    if refinement.in_doubt:
                        refinement.audit(self.summands[0].statistic, telescope.seconds_spent)
                case allocation.Improve(index):
                    summand = telescope.aim(order)
                    situation = summand.situation()
                    action = policy.decide(situation, summand.fitters)
                    self._announcer.shared_step(standing, index, summand, situation, action)
                    if isinstance(action, policy.Stop):
                        telescope.note_stop(index, action)
                    else:
                        self._carry_out(summand, action, situation)
                    telescope.note_change(index)

    def _carry_out(self, summand: Summand, action: policy.Action, situation: Situation) -> None:
        if isinstance(action, policy.Refine):
            best = summand.candidates[action.candidate]
            self._solver = self._accurate_solver(best.conclusion.value)
            summand.restart(self._less_companion(self._solver), best)
        else:
            summand.carry_out(action, situation)

    # What the result says of the method

    def details(self, outcome: Outcome) -> dict[str, object]:
        (first, *others), refinement, aimed = outcome.leaders, self.refinement, outcome.leaders[0].design.proposal
        solver = self._solver if refinement is None else refinement.levels[-1]
        calls = sum(summand.surrogate_calls for summand in self.summands) + self._earlier_calls + self._search.calls
        calls += self._cheaper.calls if self._cheaper else 0
        details = {"solver": solver.description, "surrogate_calls": calls}
        if isinstance(aimed, Blend):
            details |= {"method": IMPORTANCE.name, "regions": self._search.regions}
            if refinement is None:
                return details
        elif not others:
            return details | {"method": first.design.method.name, "surrogate": first.surrogate}
        names = ["companion"] * bool(self._companion)
        if refinement is None:
            return details | {"method": "companion", "terms": self._contributions(outcome, [*names, "model"])}
        levels = refinement.levels[: len(outcome.leaders) - len(names)]
        span = f"{levels[0].resolution:,} to {levels[-1].resolution:,}"
        return details | {
            "method": details.get("method", "multilevel"),
            "solver": refinement.hierarchy.description.format(span),
            "terms": self._contributions(outcome, [*names, *(level.resolution for level in levels)]),
            "solves_by_level": {
                level.resolution: solves
                for level in refinement.hierarchy.levels
                if (solves := self._runner.solves_at[level.setting])
            },
            "order": self._runner.layout.unflatten(refinement.order),
        }

    def draws_error(self, outcome: Outcome) -> np.ndarray | None:
        """If some inputs are a posterior's draws."""
        statistic, draws = outcome.leaders[0].statistic, self._runner.space.posterior_draws
        if draws is None or statistic.copies > 1:
            return None
        runs, means = self.summands[0].memory.training_set(RUNS), outcome.conclusion.means
        return draws_error(statistic, means, runs, self._runner.layout, max(draws, 2), self._call.goal.confidence)

    def _contributions(self, outcome: Outcome, levels: list) -> tuple[Contribution, ...]:
        layout, statistic = self._runner.layout, outcome.leaders[0].statistic
        contributions = []
        for number, (level, leader) in enumerate(zip(levels, outcome.leaders, strict=True)):
            mean = error = None
            if statistic.linear:
                mean = layout.unflatten(statistic.scale * leader.means[0] + statistic.centre * (number == 0))
                error = layout.unflatten(statistic.scale * leader.conclusion.half_widths[0])
            samples = leader.sampled[0].size.samples
            contributions.append(Contribution(level, leader.design.method.name, samples, mean, error))
        return tuple(contributions)
