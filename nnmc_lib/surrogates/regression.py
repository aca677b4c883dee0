"""Which products of polynomials a fit needs, found by greedy least squares and validation."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from nnmc_lib import costs
from nnmc_lib.surrogates.products import Products, as_keys

RIDGE = 1e-11  # of the diagonal: just enough for a Cholesky factor to exist

# All of these were set by trial on the benchmark's tuning problems.
FIRST_DEGREE = 3  # of each input's polynomial in the first additive fit
NOISE_PER_TERM, CLEAR_GAIN = 1.5, 10  # in mean squares: what a useless term gains by chance, and what shows a signal
OVERSHOOT = 1.3  # the additive fit tries this many times the terms that seem worth it
GROWTH, LEAST_GROWTH = 0.75, 24  # products added in one step: a share of those there are, and at least so many
LEAST_CANDIDATES, CANDIDATES_PER_PLACE, MOVES_PER_CANDIDATE = 600, 5, 6
PROGRESS, MOST_STALLS = 0.9, 3  # a step stalls unless it cuts the score to this share
SIMPLER_WINS = 0.95  # a larger fit must cut the score to this share, since a simpler one is cheaper to average
LEAST_NORM = 0.3  # per row: a product that is small on these rows only by chance mustn't look important
IMPORTANCE, LEAST_IMPORTANCE = 0.3, 0.03  # how a next degree compares with the last: along the main input, and any
PREFIXES = 32  # sizes at which a fit is validated
PAIRED_INPUTS = 30  # up to this many, every pair is a candidate, since two inputs may matter only together
BLOCK = 32  # candidates whose columns are formed at once, to stay in cache


@dataclass(frozen=True)
class Fit:
    """Chosen products, their coefficients, and how well they do."""

    exponents: np.ndarray
    coefficients: np.ndarray
    residual: np.ndarray  # on the training rows
    score: float  # the validation error, plus what an ill-conditioned fit may hide between the points


class Regression:
    """Least squares of ``targets`` on products of the polynomials in ``table``.

    The first ``training`` rows fit and the others validate. ``weights`` multiply the rows.
    """

    def __init__(self, table: np.ndarray, targets: np.ndarray, weights: np.ndarray, training: int) -> None:
        self.table, self.weights, self.training = table, weights, training
        self.targets = targets * weights[:, None]
        self.dimension = table.shape[1]
        self.degrees = table.any(2).sum(0) - 1
        self.history: list[tuple[float, float]] = []
        self.seconds = 0.0  # predicted from the work done so far

    def additive(self, most_terms: int) -> Fit:
        """The best sum of functions of one input each."""
        degree, coordinate = np.nonzero(np.arange(1, len(self.table))[:, None] <= self.degrees)
        exponents = np.zeros((min(len(degree), most_terms) + 1, self.dimension), np.int16)
        exponents[np.arange(1, len(exponents)), coordinate[:most_terms]] = degree[:most_terms] + 1
        size, fit = FIRST_DEGREE * self.dimension + 1, None
        while fit is None or size > len(fit.exponents):
            fit = self._best_prefix(exponents[:size], reorder=False)
            if size >= len(exponents):
                break
            # A ripple spreads over many degrees and stands out in none, so judge the higher degrees together.
            noise = (fit.residual**2).sum(1).mean()
            worth = np.cumsum(self._gains(exponents[size:], fit) - NOISE_PER_TERM * noise)
            if worth.max() <= CLEAR_GAIN * noise:
                break
            size = int(OVERSHOOT * (size + np.argmax(worth))) + 2 * self.dimension
        return fit

    def grow(self, start: Fit, most_terms: int, target: float, seconds: float) -> Fit:
        """Add the products that correlate most with the residual, for as long as validation improves."""
        best = current = start
        stalls, limit = 0, self.seconds + seconds
        while best.score > target and stalls < MOST_STALLS and self.seconds < limit:
            room = min(max(int(GROWTH * len(current.exponents)), LEAST_GROWTH), most_terms - len(current.exponents))
            count = max(LEAST_CANDIDATES, CANDIDATES_PER_PLACE * room) * (1 + stalls)
            if room <= 0 or not len(candidates := self._candidates(current, count)):
                break
            chosen = candidates[np.argsort(-self._gains(candidates, current))[:room]]
            current = self._best_prefix(np.vstack([current.exponents, chosen]), reorder=True)
            stalls = 0 if current.score < PROGRESS * best.score else stalls + 1
            best = current if current.score < SIMPLER_WINS * best.score else best
        return best

    def coefficients(self, exponents: np.ndarray) -> np.ndarray:
        """Those of these products, fitted to the validation rows too."""
        columns = self._columns(exponents)
        factor = self._cholesky(columns @ columns.T), True
        solution = linalg.cho_solve(factor, columns @ self.targets)
        return solution + linalg.cho_solve(factor, columns @ (self.targets - columns.T @ solution))  # undoes the ridge

    def _columns(self, exponents: np.ndarray) -> np.ndarray:
        products = Products(exponents)(self.table)
        products *= self.weights
        self.seconds += costs.products(products.size)
        return products

    def _cholesky(self, gram: np.ndarray) -> np.ndarray:
        return linalg.cholesky(gram + RIDGE * np.diag(np.diag(gram) + self.training), lower=True, check_finite=False)

    def _inverse_factor(self, gram: np.ndarray) -> np.ndarray:
        return linalg.lapack.dtrtri(self._cholesky(gram), lower=True)[0]

    def _gains(self, candidates: np.ndarray, fit: Fit) -> np.ndarray:
        """Roughly how much each candidate would lower the sum of squares."""
        gains = []
        for part in np.array_split(candidates, len(candidates) // BLOCK + 1):
            columns = self._columns(part)[:, : self.training]
            norms = np.maximum(np.einsum("ij,ij->i", columns, columns), LEAST_NORM * self.training)
            gains.append(((columns @ fit.residual) ** 2).sum(1) / norms)
        return np.concatenate(gains)

    def _best_prefix(self, exponents: np.ndarray, *, reorder: bool) -> Fit:
        """One Cholesky factor gives the fit with every leading set of columns; keep the set that validates best."""
        columns, n = self._columns(exponents), self.training
        gram, moments = columns[:, :n] @ columns[:, :n].T, columns[:, :n] @ self.targets[:n]
        self.seconds += costs.least_squares(columns.shape[1], len(gram), moments.shape[1])
        order = np.arange(len(gram))
        if reorder:
            inverse = self._inverse_factor(gram)
            significance = ((inverse.T @ (inverse @ moments)) ** 2).sum(1) / (inverse**2).sum(0)
            significance[0] = np.inf  # the constant always stays
            order = np.argsort(-significance, kind="stable")
        inverse = self._inverse_factor(gram[np.ix_(order, order)])
        projections, leverage = inverse @ moments[order], np.cumsum((inverse**2).sum(1))
        sizes = np.unique(np.geomspace(1, len(gram), PREFIXES).round().astype(int))
        solutions = np.empty((len(gram), len(sizes), moments.shape[1]))
        solutions[order] = np.stack([inverse[:size].T @ projections[:size] for size in sizes], 1)
        residuals = self.targets[:, None] - np.tensordot(columns.T, solutions, 1)
        squares = (residuals**2).sum(2)
        noise, validation = squares[:n].sum(0) / np.maximum(n - sizes, 1), squares[n:].mean(0)
        # The polynomials are orthonormal, so noise times leverage is the variance of the fit over all inputs.
        scores = np.sqrt(validation + noise * leverage[sizes - 1])
        best = np.argmin(scores)
        self.history.append((noise[best], validation[best]))
        kept = order[: sizes[best]]
        return Fit(exponents[kept], solutions[kept, best], residuals[:n, best], scores[best])

    def _candidates(self, fit: Fit, count: int) -> np.ndarray:
        """Products one or two degrees away from the chosen ones, likeliest first."""
        sizes = np.linalg.norm(fit.coefficients, axis=1)
        sizes[0] = sizes[1:].max(initial=1e-100)
        importance = np.sqrt(sizes[1:] ** 2 @ (fit.exponents[1:] > 0)) + 1e-100
        importance = IMPORTANCE * importance / importance.max() + LEAST_IMPORTANCE
        moves = np.array([1, 2, -1], np.int16)
        priority = sizes[:, None, None] * np.stack([importance, importance**2, np.ones(self.dimension)], 1)
        reached = fit.exponents[:, :, None] + moves
        priority *= (reached >= 0) & (reached <= self.degrees[:, None])
        ranked = np.argsort(-priority, axis=None)[: min(MOVES_PER_CANDIDATE * count, np.count_nonzero(priority))]
        parent, coordinate, move = np.unravel_index(ranked, priority.shape)
        children = fit.exponents[parent]
        children[np.arange(len(children)), coordinate] += moves[move]
        if self.dimension <= PAIRED_INPUTS:
            unit = np.diag(self.degrees > 0).astype(np.int16)
            children = np.vstack([sum(unit[i] for i in np.triu_indices(self.dimension, 1)), children])
        every = np.vstack([fit.exponents, children])
        first = np.sort(np.unique(as_keys(every), return_index=True)[1])
        return every[first[first >= len(fit.exponents)][:count]]
