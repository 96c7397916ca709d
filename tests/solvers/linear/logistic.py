"""Rows with classes, and a logistic fit of them."""

import functools

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import datasets

from flintml.solvers.base import no_progress
from flintml.solvers.linear.logistic import LogisticSettings, fit_logistic
from tests.solvers.layouts import (
    PLAIN,
    random_rows,
)

both_families = pytest.mark.parametrize("classes", [2, 3], ids=["binomial", "multinomial"])


def fit(x, y, w=None, layout=PLAIN, progress=no_progress, **options):
    def work(blocks, comm, device):
        shard = device.hold(blocks)
        return fit_logistic(shard, comm, LogisticSettings(**options), progress)

    return layout.run(work, x, y.astype(float), w)[0]


def labelled(classes, rows=200):
    rng, x = np.random.default_rng(2), random_rows(rows, 6)
    margins = (x - x.mean(axis=0)) @ rng.normal(0, 0.4, (6, classes)) + np.arange(classes) / 2
    return x, (margins + rng.gumbel(size=margins.shape)).argmax(axis=1)


@functools.cache
def real(name):
    return getattr(datasets, f"load_{name}")(return_X_y=True)


def probabilities(model, x):
    margins = x @ model.predictor.coefficients.T + model.predictor.intercepts
    return softmax(margins if model.predictor.multinomial else np.c_[0 * margins, margins], axis=1)
