"""MLlib's linear objectives in plain NumPy, and their optima.

An optimum is accepted only when it meets the KKT conditions, so it owes nothing to the guess from
which the search for it began.
"""

import numpy as np
import pytest
from scipy.special import expit, logsumexp, softmax

PENALTIES = {"ridge": 0.0, "elastic-net": 0.4, "lasso": 1.0}


def every_penalty(test):
    """Run a test over elastic_net × standardization × fit_intercept, given as ``penalty``."""
    grid = {
        f"{name}-{'standardized' if standardize else 'raw'}-{'intercept' if fit else 'origin'}": {
            "elastic_net": elastic_net,
            "standardization": standardize,
            "fit_intercept": fit,
        }
        for name, elastic_net in PENALTIES.items()
        for standardize in (True, False)
        for fit in (True, False)
    }
    return pytest.mark.parametrize("penalty", grid.values(), ids=grid)(test)


def std(x, w, sample):
    w = np.ones(len(x)) if w is None else w
    degrees = w.sum() - (w @ w / w.sum() if sample else 0)
    return np.sqrt(w @ (x - np.average(x, axis=0, weights=w)) ** 2 / degrees)


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def penalty_of(x, w, settings, coefficients, sample=True, l2_factor=1.0):
    scaled = coefficients * (std(x, w, sample) if settings.standardization else 1)
    l1, l2 = np.abs(scaled).sum(), np.square(scaled).sum() / 2 * l2_factor
    return settings.reg_param * (settings.elastic_net * l1 + (1 - settings.elastic_net) * l2)


def least_squares_objective(x, y, w, settings, coefficients, intercept, sample):
    loss = np.average((y - x @ coefficients - intercept) ** 2, weights=w) / 2
    return loss + penalty_of(x, w, settings, coefficients, sample, 1 / std(y, w, sample))


def huber_objective(x, y, w, settings, coefficients, intercept, scale):
    sizes, epsilon = np.abs(y - x @ coefficients - intercept), settings.epsilon
    far = 2 * epsilon * sizes - epsilon**2 * scale
    with np.errstate(over="ignore"):
        losses = scale + np.where(sizes <= epsilon * scale, sizes**2 / scale, far)
    return np.average(losses, weights=w) / 2 + penalty_of(x, w, settings, coefficients)


def logistic_objective(x, y, w, settings, coefficients, intercepts):
    margins = x @ coefficients.T + intercepts
    if len(coefficients) == 1:
        margins = np.c_[np.zeros(len(x)), margins]
    losses = logsumexp(margins, axis=1) - margins[np.arange(len(y)), y.astype(int)]
    return np.average(losses, weights=w) + penalty_of(x, w, settings, coefficients)


def huber_optimum(x, y, w, settings):
    """By reweighted least squares, which is slow and sure. The scale must not be zero."""
    varies = np.ptp(x, axis=0) > 0
    design = x[:, varies]
    l2 = settings.reg_param * std(design, w, True) ** (2 * settings.standardization)
    if settings.fit_intercept:
        design, l2 = np.c_[design, np.ones(len(x))], np.r_[l2, 0]
    w = np.full(len(x), 1 / len(x)) if w is None else w / w.sum()
    errors, scale = y, y.std()
    for _ in range(5000):
        weighted = design.T * (w / np.maximum(scale, np.abs(errors) / settings.epsilon))
        theta = np.linalg.solve(weighted @ design + np.diag(l2), weighted @ y)
        before, errors = np.r_[errors, scale], y - design @ theta
        scale = np.sqrt(w @ np.minimum(errors**2, (settings.epsilon * scale) ** 2))
        if np.abs(np.r_[errors, scale] - before).max() < 1e-10 * scale:
            break
    else:
        pytest.fail("Reweighting did not settle.")
    coefficients = np.zeros(x.shape[1])
    coefficients[varies] = theta[: varies.sum()]
    return coefficients, theta[-1] if settings.fit_intercept else 0.0, scale


def least_squares_optimum(x, y, w, settings, guess, sample):
    def derivatives(margins):
        return margins - y[:, None], np.ones((len(y), 1, 1))

    coefficients, intercepts = _optimum(
        derivatives, x, w, settings, sample, 1 / std(y, w, sample),
        guess.predictor.coefficients[None], np.array([guess.predictor.intercept]),
    )  # fmt: skip
    return coefficients[0], intercepts[0]


def logistic_optimum(x, y, w, settings, guess):
    def binomial(margins):
        p = expit(margins)
        return p - y[:, None], (p * (1 - p))[:, :, None]

    def multinomial(margins):
        p, unit = softmax(margins, axis=1), np.eye(margins.shape[1])
        return p - unit[y.astype(int)], p[:, :, None] * (unit - p[:, None, :])

    derivatives = multinomial if guess.predictor.multinomial else binomial
    coefficients, intercepts = _optimum(
        derivatives,
        x,
        w,
        settings,
        True,
        1.0,
        guess.predictor.coefficients,
        guess.predictor.intercepts,
    )
    if guess.predictor.multinomial:
        intercepts -= intercepts.mean()
        if settings.reg_param == 0:
            coefficients -= coefficients.mean(axis=0)
    return coefficients, intercepts


def _optimum(derivatives, x, w, settings, sample, l2_factor, coefficients, intercepts):
    """Active-set Newton steps, on columns over their std and then a column of ones."""
    spread = std(x, w, sample)
    varies = np.ptp(x, axis=0) > 0
    spread = spread[varies]
    w = np.full(len(x), 1 / len(x)) if w is None else w / w.sum()
    design, theta = x[:, varies] / spread, coefficients[:, varies] * spread
    unit = np.ones(len(spread)) if settings.standardization else 1 / spread
    if settings.fit_intercept:
        design, unit = np.c_[design, np.ones(len(x))], np.r_[unit, 0]
        theta = np.c_[theta, intercepts]
    l1 = settings.reg_param * settings.elastic_net * unit
    l2 = settings.reg_param * (1 - settings.elastic_net) * l2_factor * unit**2

    for _ in range(50):
        slopes, curvature = derivatives(design @ theta.T)
        gradient = (slopes.T * w) @ design + l2 * theta
        signs = np.where(theta == 0, -np.sign(gradient), np.sign(theta))
        free = (theta != 0) | (np.abs(gradient) > l1)
        violation = (gradient + l1 * signs)[free]
        if np.abs(violation).max(initial=0) < 1e-11:
            break
        parts = [design[:, columns] for columns in free]
        hessian = np.block(
            [
                [(a.T * (w * curvature[:, i, j])) @ b for j, b in enumerate(parts)]
                for i, a in enumerate(parts)
            ]
        )
        hessian += np.diag(np.broadcast_to(l2, theta.shape)[free] + 1e-11)
        theta[free] -= np.linalg.solve(hessian, violation)
        theta[(l1 > 0) & (theta * signs < 0)] = 0
    else:
        pytest.fail("The fit is too far from the optimum to find it from there.")

    coefficients = np.zeros(coefficients.shape)
    coefficients[:, varies] = theta[:, : len(spread)] / spread
    return coefficients, theta[:, -1] if settings.fit_intercept else np.zeros(len(theta))
