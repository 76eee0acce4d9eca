"""Bayesian optimisation with constraints, which proposes the designs with the greatest expected gain.

scikit-learn's Gaussian processes model the objective and each margin, and SciPy fits them. A design's score is its
expected improvement times its chance of meeting every target (Gardner et al., 2014).
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_ndtr, ndtr
from sklearn.cluster import kmeans_plusplus
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, DotProduct, Matern, WhiteKernel
from threadpoolctl import threadpool_limits

from v7xsim.metrics.distribution import Floats
from v7xsim.studies.search.objective import Evaluation

_FIT_STEPS = 25
_LENGTH, _LENGTH_STD = 1.5, 1.0  # a log-normal prior on the length scales, since a few runs cannot determine them
_LEAST_STD = 0.01


def spread_over(features: Floats, efforts: Floats, count: int, seed: int) -> list[int]:
    """Returns the indices of `count` rows that lie far apart. It prefers designs that are quick to simulate."""
    # Slow kinds of design, such as disaggregated ones, are the most numerous. So a kind's designs share one weight.
    _, kind_of_row, kind_sizes = np.unique(efforts, return_inverse=True, return_counts=True)
    count, weights = min(count, len(features)), efforts**-4 / kind_sizes[kind_of_row]
    with threadpool_limits(1):
        _, indices = kmeans_plusplus(features, count, sample_weight=weights, random_state=seed % 2**32)
    return list(dict.fromkeys(indices.tolist()))


class _Surrogate:
    """A Gaussian process that predicts one quantity from a design's features.

    Its kernel adds a linear trend, which suits the logarithms of most metrics, a smooth deviation from it, and noise.
    """

    def __init__(self, feature_count: int) -> None:
        smooth = ConstantKernel(0.5, (1e-3, 30)) * Matern(np.full(feature_count, _LENGTH), (0.1, 50), nu=2.5)
        trend = ConstantKernel(0.5, (1e-3, 30)) * DotProduct(1.0, "fixed")
        self._kernel = smooth + trend + WhiteKernel(1e-3, (1e-5, 0.3))
        self._lengths = slice(1, 1 + feature_count)

    def fit(self, features: Floats, targets: Floats) -> None:
        self._features, self._targets = features, targets
        self._centre, self._scale = targets.mean(), max(targets.std(), _LEAST_STD)
        self._refit_posterior()
        start, bounds = self._kernel.theta, self._kernel.bounds
        best = minimize(
            self._negative_log_posterior, start, jac=True, bounds=bounds, options={"maxfun": _FIT_STEPS, "ftol": 1e-4}
        )
        self._kernel = self._kernel.clone_with_theta(best.x)
        self._refit_posterior()

    def add_fantasy_point(self, row: Floats, target: float) -> None:
        """Adds a predicted result as if it had been observed, which lowers the uncertainty around it."""
        self._features, self._targets = np.vstack([self._features, row]), np.append(self._targets, target)
        self._refit_posterior()

    def predict(self, features: Floats) -> tuple[Floats, Floats]:
        mean, std = self._process.predict(features, return_std=True)
        return mean * self._scale + self._centre, np.maximum(std * self._scale, 1e-9)

    def _refit_posterior(self) -> None:
        self._process = GaussianProcessRegressor(self._kernel, optimizer=None)
        self._process.fit(self._features, (self._targets - self._centre) / self._scale)

    def _negative_log_posterior(self, theta: Any) -> tuple[float, Floats]:
        likelihood, gradient = self._process.log_marginal_likelihood(theta, eval_gradient=True, clone_kernel=False)
        prior_z = np.zeros(len(theta))
        prior_z[self._lengths] = (theta[self._lengths] - math.log(_LENGTH)) / _LENGTH_STD
        return prior_z @ prior_z / 2 - likelihood, prior_z / _LENGTH_STD - gradient


class Optimiser:
    """Keeps one surrogate model for the objective, and one for each margin."""

    def __init__(self, feature_count: int, margin_count: int) -> None:
        self._objective, self._margins = (
            _Surrogate(feature_count),
            [_Surrogate(feature_count) for _ in range(margin_count)],
        )

    def propose(
        self,
        evaluations: Sequence[Evaluation],
        tried: Floats,
        untried: Floats,
        known_objectives: Floats | None,
        efforts: Floats,
        count: int,
    ) -> list[tuple[int, float]]:
        """Chooses `count` designs, and returns the index of each in `untried` with its expected gain.

        `tried` holds the features of the designs in `evaluations`, and `untried` those of the candidates. A gain is a
        share of the best objective so far, divided by the design's effort. `known_objectives` gives the candidates'
        objective if that is known without a run.
        """
        with threadpool_limits(1):  # the matrices are so small that more threads would be slower
            best = self._learn(evaluations, tried, known_objectives)
            return list(islice(self._choices(untried, known_objectives, efforts, best), min(count, len(untried))))

    def _learn(self, evaluations: Sequence[Evaluation], tried: Floats, known_objectives: Floats | None) -> float:
        """Fits the surrogate models, and returns the best signed objective so far on their scale."""
        signed_objectives = np.array([each.signed_objective for each in evaluations])
        has_objective = np.isfinite(signed_objectives)
        self._log_scale = _log_scale(
            np.concatenate([signed_objectives[has_objective], [] if known_objectives is None else known_objectives])
        )
        # arcsinh compresses large margins, since far from a limit only the sign matters.
        columns = np.arcsinh(np.array([each.margins for each in evaluations]).T)
        self._relevant_margins = []
        for model, column in zip(self._margins, columns, strict=True):
            if np.ptp(column) or column[0] > 0:
                model.fit(tried, column)
                self._relevant_margins.append(model)
        self._has_objective = known_objectives is None and has_objective.any()
        if self._has_objective:
            self._objective.fit(tried[has_objective], self._log_scale(signed_objectives[has_objective]))
        return float(self._log_scale(signed_objectives[[each.meets for each in evaluations]]).min(initial=math.inf))

    def _choices(
        self, untried: Floats, known_objectives: Floats | None, efforts: Floats, best: float
    ) -> Iterator[tuple[int, float]]:
        """Yields designs one by one. Each is assumed to turn out as predicted, so that the next one differs from it."""
        mean = np.zeros(len(untried)) if known_objectives is None else self._log_scale(known_objectives)
        std, penalties = np.full(len(untried), 1e-9), np.log(efforts)
        while True:
            if self._has_objective:
                mean, std = self._objective.predict(untried)
            margins = [model.predict(untried) for model in self._relevant_margins]
            scores = sum((log_ndtr(-predicted / std) for predicted, std in margins), -penalties)
            if math.isfinite(best):
                scores += np.log(np.maximum(_expected_improvement(best, mean, std), 1e-300))
            yield (index := int(scores.argmax())), math.exp(scores[index])
            penalties[index] = math.inf
            for model, (predicted, _) in zip(self._relevant_margins, margins, strict=True):
                model.add_fantasy_point(untried[index], predicted[index])
            if self._has_objective:
                self._objective.add_fantasy_point(untried[index], mean[index])
            if all(predicted[index] < 0 for predicted, _ in margins):
                best = min(best, mean[index])


def _log_scale(signed_objectives: Floats) -> Callable[[Floats], Floats]:
    """Returns a transform after which a difference of signed objectives is a relative change.

    It is the logarithm, or arcsinh if they include 0 or both signs.
    """
    sizes = abs(signed_objectives)
    if (signed_objectives > 0).all() or (signed_objectives < 0).all():
        return lambda each: np.sign(each) * np.log(abs(each))
    return lambda each: np.arcsinh(each / (sizes.mean() or 1))


def _expected_improvement(best: float, mean: Floats, std: Floats) -> Floats:
    z = (best - mean) / std
    gain: Floats = std * (z * ndtr(z) + np.exp(-(z**2) / 2) / math.sqrt(math.tau))
    return gain
