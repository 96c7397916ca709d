"""A solver goes on from a checkpoint in any layout, and a fingerprint tells whose it is."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose

from flintml.solvers.base import Checkpoint
from flintml.solvers.kmeans import KMeansSettings, fit_kmeans
from flintml.solvers.linear import iterative
from flintml.solvers.linear.least_squares import (
    MAX_NORMAL_WIDTH,
    LeastSquaresSettings,
    fit_least_squares,
)
from flintml.solvers.linear.logistic import LogisticSettings, fit_logistic
from tests.solvers.endings import assert_same_end
from tests.solvers.layouts import (
    LAYOUTS,
    MIXED,
    PLAIN,
    every_layout,
    random_rows,
    random_weights,
    widen,
)

X, W = random_rows(300, 8), random_weights(300)
VALUES = X @ np.linspace(-1, 1, 8) + np.random.default_rng(2).normal(size=300)
CLASSES = np.digitize(VALUES, np.quantile(VALUES, [0.3, 0.6])).astype(float)
PENALTY = {"reg_param": 0.01, "elastic_net": 0.3, "tol": 1e-9}
STOP = 3  # the iteration from which fits resume


@dataclasses.dataclass(frozen=True)
class Case:
    solve: object
    settings: object
    x: np.ndarray
    y: np.ndarray | None = None
    hessian_lifetime: int | None = None  # None is L-BFGS
    exact: bool = False  # whether a checkpoint holds all that the solver remembers

    def fit(self, layout, start=None, **changes):
        """Return the model, and all that the first rank's ``progress`` was given."""
        settings, reports = dataclasses.replace(self.settings, **changes), []

        def work(blocks, comm, device):
            def progress(*report):
                if comm.rank == 0:
                    reports.append(Checkpoint(*report))

            return self.solve(device.hold(blocks), comm, settings, progress, start)

        return layout.run(work, self.x, self.y, W)[0], reports


LOGISTIC = fit_logistic, LogisticSettings(**PENALTY), X
CASES = {
    "kmeans": Case(fit_kmeans, KMeansSettings(6, max_iter=100), X, exact=True),
    "newton": Case(*LOGISTIC, np.minimum(CLASSES, 1), hessian_lifetime=1, exact=True),
    "reused-hessian": Case(*LOGISTIC, CLASSES, hessian_lifetime=8),
    "l-bfgs": Case(*LOGISTIC, CLASSES),
    "wide-least-squares": Case(
        fit_least_squares, LeastSquaresSettings(**PENALTY), widen(X, MAX_NORMAL_WIDTH + 1), VALUES
    ),
}


@pytest.fixture(params=CASES.values(), ids=CASES)
def case(request, monkeypatch):
    lifetime = request.param.hessian_lifetime
    monkeypatch.setattr(iterative, "_hessian_lifetime", lambda *shape: lifetime)
    monkeypatch.setattr(iterative, "_MAX_STEPS_PER_ITERATION", 1)  # as on large data
    return request.param


def numbers(model):
    fields = [value for value in vars(model.predictor).values() if value is not None]
    return np.concatenate([np.ravel(field) for field in fields])


@pytest.mark.parametrize(
    ("before", "after"), [(MIXED, PLAIN), (PLAIN, LAYOUTS["sparse-ranks"])], ids=["fewer", "more"]
)
def test_a_fit_goes_on_from_its_checkpoint_on_other_ranks(case, before, after):
    undisturbed, reports = case.fit(before)
    model, rest = case.fit(after, start=reports[STOP - 1])
    last = model.convergence.iterations
    assert model.convergence.converged and last > STOP
    assert [report.iteration for report in rest] == list(range(STOP + 1, last + 1))
    assert rest[0].objective < reports[STOP - 1].objective  # A fresh start would be far above.
    assert_allclose(numbers(model), numbers(undisturbed), atol=1e-9 if case.exact else 1e-5)
    if case.exact:
        assert last == undisturbed.convergence.iterations


def test_max_iter_counts_the_iterations_before_the_checkpoint(case):
    _, reports = case.fit(PLAIN, max_iter=STOP)
    model, rest = case.fit(MIXED, start=reports[-1], max_iter=STOP + 1)
    assert [report.iteration for report in rest] == [STOP + 1]
    assert (model.convergence.iterations, model.convergence.converged) == (STOP + 1, False)


def test_a_checkpoint_of_the_last_iteration_is_the_model(case):
    undisturbed, reports = case.fit(PLAIN, max_iter=STOP)
    model, rest = case.fit(MIXED, start=reports[-1], max_iter=STOP)
    assert not rest
    assert_allclose(numbers(model), numbers(undisturbed), atol=1e-10)
    assert_same_end(model.convergence, undisturbed.convergence)


def fingerprint(x=X, y=CLASSES, w=W, layout=MIXED):
    return (
        sum(layout.run(lambda blocks, comm, device: device.hold(blocks).fingerprint, x, y, w))
        % 2**64
    )


@every_layout
@pytest.mark.parametrize("columns", [(X, None, None), (X, CLASSES, W)], ids=["bare", "labelled"])
def test_the_fingerprint_is_the_same_in_any_layout_and_order(layout, columns):
    backwards = [None if column is None else column[::-1] for column in columns]
    assert fingerprint(*backwards, layout) == fingerprint(*columns, PLAIN)


@pytest.mark.parametrize(("name", "column"), {"x": X, "y": CLASSES, "w": W}.items(), ids="xyw")
def test_the_least_change_to_one_value_changes_the_fingerprint(name, column):
    prints = {fingerprint()}
    places = np.linspace(0, column.size - 1, 10, dtype=int)
    for place in places:
        changed = column.copy()
        changed.flat[place] = np.nextafter(changed.flat[place], np.inf)
        prints.add(fingerprint(**{name: changed}))
    assert len(prints) == 1 + len(places)


@pytest.mark.parametrize(("name", "column"), {"y": CLASSES, "w": W}.items(), ids="yw")
def test_two_rows_that_swap_labels_or_weights_change_the_fingerprint(name, column):
    swapped, rows = column.copy(), [column.argmin(), column.argmax()]
    swapped[rows] = column[rows[::-1]]
    assert fingerprint(**{name: swapped}) != fingerprint()


def test_labels_are_not_taken_for_weights():
    assert fingerprint(y=W, w=None) != fingerprint(y=None, w=W)
