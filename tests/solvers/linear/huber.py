"""Rows with heavy-tailed noise, and a Huber fit of them."""

import numpy as np

from flintml.solvers.base import no_progress
from flintml.solvers.linear.huber import HuberSettings, fit_huber
from tests.solvers.layouts import (
    PLAIN,
    random_rows,
    random_weights,
)

X, W = random_rows(200, 6), random_weights(200)
TRUTH = np.array([2, -1, 0.5, 0.1, 0, 0])
NOISE = np.random.default_rng(2).standard_t(2, 200)
Y = X @ TRUTH + 3 + NOISE


def fit(x=X, y=Y, w=None, layout=PLAIN, progress=no_progress, start=None, **options):
    def work(blocks, comm, device):
        return fit_huber(device.hold(blocks), comm, HuberSettings(**options), progress, start)

    return layout.run(work, x, y, w)[0]


def numbers(model):
    return np.r_[model.predictor.coefficients, model.predictor.intercept, model.predictor.scale]
