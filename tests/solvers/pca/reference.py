"""Correlated rows, and their principal components by a plain method."""

import numpy as np
from scipy.linalg import lapack


def correlated(rows, num_features, seed):
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(rows, 4)) * [2, 1.4, 1, 0.7]
    return (
        factors @ rng.normal(size=(4, num_features)) / 2 + rng.normal(size=(rows, num_features)) / 2
    )


def true_components(x):
    """By Jacobi's SVD of the rows, whose precision owes nothing to the columns' scales."""
    x = x - np.median(x, axis=0)
    singular, _, vectors, *_ = lapack.dgejsv(x - x.mean(axis=0), joba=2, jobu=3, jobr=0, jobp=0)
    return vectors, (singular / np.linalg.norm(singular)) ** 2
