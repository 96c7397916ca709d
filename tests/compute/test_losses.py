"""Each loss's derivatives are those of its value. A new loss joins these tests by existing."""

import dataclasses

import numpy as np
import pytest

from flintml.compute.losses import HuberCoupling, HuberLoss
from tests.support.losses import LOSSES

STEP = 1e-6
EXAMPLES = [loss.example() for loss in LOSSES if loss is not HuberCoupling]


def rows_for(loss):
    rng = np.random.default_rng(0)
    return rng.normal(size=(200, loss.outputs)), 1.0 * rng.integers(2, size=200)


def differences(loss, margins, labels, output):
    """The derivatives of the value and of the gradient by one margin."""
    step = STEP * np.eye(loss.outputs)[output]
    above, below = (loss.value_and_gradient(margins + side, labels) for side in (step, -step))
    return [(high - low) / (2 * STEP) for high, low in zip(above, below, strict=True)]


@pytest.mark.parametrize("loss", EXAMPLES, ids=repr)
def test_the_gradient_and_the_hessian(loss):
    margins, labels = rows_for(loss)
    gradient, hessian = loss.value_and_gradient(margins, labels)[1], loss.hessian(margins, labels)
    if loss.outputs > 1:
        hessian = hessian * (1 - hessian)
    for output in range(loss.outputs):
        first, second = differences(loss, margins, labels, output)
        np.testing.assert_allclose(gradient[:, output], first, atol=1e-7)
        # Where it is straight, a loss may claim a little curvature, for the solver's sake.
        curved = second[:, output] != 0
        np.testing.assert_allclose(hessian[curved, output], second[curved, output], atol=1e-7)
        assert curved.any() and (hessian[~curved] <= 0.01 * hessian.max()).all()


def test_hubers_derivative_by_its_scale():
    loss = HuberLoss.example()
    rows = rows_for(loss)
    above, below = (
        dataclasses.replace(loss, scale=loss.scale + side).value_and_gradient(*rows)[0]
        for side in (STEP, -STEP)
    )
    found = loss.by_scale(loss.value_and_gradient(*rows)[1])
    np.testing.assert_allclose(found, (above - below) / (2 * STEP), atol=1e-7)
