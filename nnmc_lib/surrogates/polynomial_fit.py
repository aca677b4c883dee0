"""Polynomial chaos by regression: the output's transform and the products are chosen by validation."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from nnmc_lib import costs
from nnmc_lib.surrogates.coordinates import MAX_DEGREE, Coordinates
from nnmc_lib.surrogates.encoding import Decoder, encode, pooling
from nnmc_lib.surrogates.expansion import Expansion
from nnmc_lib.surrogates.regression import Fit, Regression
from nnmc_lib.surrogates.runs import Runs

MOST_TERMS = 1200  # with more, a fit takes minutes
TABLE_NUMBERS = 2**24  # the most values of one-input polynomials that are kept: 130 MB

# Set by trial on the benchmark's tuning problems.
ROWS_PER_VALIDATION_ROW, ROWS_PER_TERM = 6, 2
DEGREE_PER_ROOT, LEAST_DEGREE = 3, 5  # n evenly spread points determine a polynomial of degree about 3 sqrt(n)
MAIN_TIME, BRIEF_TIME = 0.7, 0.1  # shares: for the polynomial that seems best, and for any other step
SHARED_ROWS = 256  # residuals that show how the error is shared among the outputs


@dataclass(frozen=True)
class Trial:
    """One transform of the outputs, with the best fit to it so far."""

    components: np.ndarray
    decoder: Decoder
    left_out: float
    log_scale: np.ndarray  # the size of each output whose logarithm is fitted, and otherwise 1
    regression: Regression
    fit: Fit

    @property
    def error(self) -> float:
        return float(np.hypot(self.fit.score, self.left_out))


class PolynomialFit:
    """Fits to one set of runs, of which the first ``training`` train and the others validate."""

    def __init__(
        self,
        runs: Runs,
        coordinates: Coordinates,
        unit: np.ndarray,
        target: float,
        seconds: float,
        payoff: costs.Payoff,
    ) -> None:
        """A fit stops growing at an error of ``target`` units."""
        self._runs, self._coordinates, self._unit, self.payoff = runs, coordinates, unit, payoff
        self._allowed, self._regressions = seconds, list[Regression]()
        n, dimension = runs.values.shape
        self.weights, self.target = np.sqrt(runs.weights / runs.weights.mean()), target * pooling(unit)
        self.training, self._most_terms = n - max(n // ROWS_PER_VALIDATION_ROW, 1), min(n // ROWS_PER_TERM, MOST_TERMS)
        degree = int(np.clip(min(DEGREE_PER_ROOT * n**0.5, TABLE_NUMBERS / (n * dimension)), LEAST_DEGREE, MAX_DEGREE))
        self.table = coordinates.polynomials(coordinates(runs.values), degree)

    @property
    def seconds(self) -> float:
        """Predicted from the work done so far."""
        return sum(regression.seconds for regression in self._regressions)

    def price(self, error: float, separable: bool, evaluation: float) -> float:
        """What the caller would still have to spend with such a surrogate."""
        return self.payoff.seconds(max(error, self.target / 2) / pooling(self._unit), separable, evaluation)

    def price_of(self, trial: Trial) -> float:
        expansion = self.expansion(trial)
        return self.price(trial.error, expansion.separable, expansion.seconds)

    def best_and_closest(self) -> tuple[Trial, Trial]:
        """Try the output and its logarithm briefly, and go on with the one of lower price."""
        trials, outputs = list[Trial](), self._runs.outputs
        for log in (False, True) if (outputs.min(0) > 0).any() else (False,):
            components, decoder, left_out = encode(outputs, self._unit, log=log, negligible=self.target / 2)
            # The fourth-power mean, since a logarithm's fit is worst at the edges, where the outputs are largest.
            largest = np.maximum(abs(outputs).max(0), 1e-300)
            log_scale = np.where(decoder.logged, largest * ((outputs / largest) ** 4).mean(0) ** 0.25, 1)
            additive = Trial(components, decoder, left_out, log_scale, *self._additive(components))
            trials += [additive, self._grown(additive, min(BRIEF_TIME * self._allowed, costs.brief_fit(len(outputs))))]
            if trials[-1].error <= self.target:
                break
        best = min(trials, key=self.price_of)
        grown = self._grown(best, min(MAIN_TIME * self._allowed, self.price_of(best) / 2))
        return min(best, grown, key=self.price_of), min(trials, key=lambda trial: trial.error)

    def of_remainder(self, trial: Trial, explained: np.ndarray) -> Trial:
        """A fit to what something else leaves of the leading components."""
        remainder = trial.components - np.pad(explained, [(0, 0), (0, trial.components.shape[1] - explained.shape[1])])
        regression, fit = self._additive(remainder)
        additive = dataclasses.replace(trial, regression=regression, fit=fit)
        return min(additive, self._grown(additive, BRIEF_TIME * self._allowed), key=self.price_of)

    def _additive(self, targets: np.ndarray) -> tuple[Regression, Fit]:
        self._regressions.append(regression := Regression(self.table, targets, self.weights, self.training))
        return regression, regression.additive(self._most_terms)

    def _grown(self, trial: Trial, seconds: float) -> Trial:
        return dataclasses.replace(trial, fit=trial.regression.grow(trial.fit, self._most_terms, self.target, seconds))

    def expansion(self, trial: Trial, *, final: bool = False) -> Expansion:
        """The ``final`` one is fitted to the validation rows too."""
        # Products of many factors go first, which makes evaluating them quicker.
        order = np.argsort(-np.count_nonzero(trial.fit.exponents, axis=1), kind="stable")
        exponents = trial.fit.exponents[order]
        coefficients = trial.regression.coefficients(exponents) if final else trial.fit.coefficients[order]
        # Share the score among the outputs as their training errors are shared. A logarithm's error is relative.
        residual, decoder = trial.fit.residual[:SHARED_ROWS], trial.decoder
        shares = np.hypot.reduce(residual @ decoder.basis, axis=0) / max(np.hypot.reduce(residual.ravel()), 1e-300)
        return Expansion(
            self._coordinates, exponents, coefficients, decoder, trial.fit.score * shares * trial.log_scale
        )
