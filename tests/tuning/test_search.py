"""The ranks' search, without Spark."""

import dataclasses

import numpy as np
import pytest
from scipy.sparse import csr_array

from flintml.compute.block import Block
from flintml.compute.cpu import Cpu
from flintml.compute.memory import Limit, Memory
from flintml.errors import InvalidDataError
from flintml.solvers.base import Checkpoint, no_progress
from flintml.solvers.kmeans import KMeansSettings
from flintml.solvers.linear.least_squares import LeastSquaresSettings
from flintml.solvers.linear.logistic import LogisticSettings
from flintml.solvers.trees.settings import BoostingSettings, TreeSettings
from flintml.solvers.tuning.curves import Binary
from flintml.solvers.tuning.metrics import Regression
from flintml.solvers.tuning.plan import Candidate, TuningSettings
from flintml.solvers.tuning.rows import FoldRows
from flintml.solvers.tuning.search import search_grid
from flintml.solvers.tuning.silhouette import Silhouette
from tests.solvers.grids import with_solvers
from tests.support.frames import sample
from tests.support.ranks import run_ranks

ROWS = 3000
X, Y = sample(ROWS, num_features=6)
_RNG = np.random.default_rng(5)
WEIGHTS = _RNG.random(ROWS) * (_RNG.random(ROWS) < 0.8)
EXTRAS = np.column_stack([_RNG.choice([0, 1, 2, 0.5], ROWS), _RNG.random(ROWS)])
TABLE = Block(X, Y, WEIGHTS, extras=EXTRAS)


def plan(settings, metric, output="predictionCol"):
    points = tuple(Candidate(place, output) for place in range(len(settings)))
    return TuningSettings(with_solvers(settings), points, metric, 3, refit=True, weighted=True)


AREA = Binary(), "rawPredictionCol"
PLANS = {
    "linear": plan([LeastSquaresSettings(reg_param=r) for r in (9, 0)], Regression()),
    "logistic": plan([LogisticSettings(reg_param=r, tol=1e-12) for r in (9, 0.1)], *AREA),
    "tree": plan([TreeSettings(max_depth=d) for d in (1, 3)], Regression()),
    "boosted": plan([BoostingSettings(trees=n) for n in (1, 3)], Regression("mae")),
    "kmeans": plan([KMeansSettings(k) for k in (2, 5)], Silhouette()),
}


def run(search, table=TABLE, ranks=1, limit=None, progress=no_progress, start=None):
    def work(comm):
        blocks = [table[rows] for rows in np.array_split(np.arange(len(table)), 12)]
        blocks[3] = dataclasses.replace(blocks[3], x=csr_array(blocks[3].x))
        with Cpu(memory=Memory(limit and Limit(limit))) as device:
            rows = FoldRows(iter(blocks[comm.rank :: ranks]), device, search)
            findings = search_grid(rows, comm, search, progress, start)
            assert bool(device.memory.spilled) == bool(limit)
            return findings

    return run_ranks(ranks, work)[0]


def test_metrics_count_rows_that_training_leaves_out():
    findings = run(dataclasses.replace(PLANS["linear"], keep_fits=True), ranks=2)
    design = np.column_stack([X, np.ones(ROWS)])

    def solve(rows):
        roots = np.sqrt(WEIGHTS * rows)
        return np.linalg.lstsq(design * roots[:, None], Y * roots, rcond=None)[0]

    for fold in range(3):
        held_out = EXTRAS[:, 0] == fold
        errors = design @ solve(~held_out) - Y
        expected = np.sqrt(np.average(errors**2, weights=EXTRAS[:, 1] * held_out))
        assert findings.metrics[fold, 1] == pytest.approx(expected, rel=1e-10)
    np.testing.assert_allclose(findings.best.predictor.coefficients, solve(1)[:-1])


@pytest.mark.parametrize(
    "metric", [*map(Regression, ["rmse", "mse", "r2", "var"]), Regression("r2", True)]
)
def test_sums_give_what_rows_give(metric):
    search = dataclasses.replace(PLANS["linear"], metric=metric)
    table = Block(X + 1e4, Y, WEIGHTS, extras=EXTRAS[:, :1])
    held, summed = run(search, table), run(dataclasses.replace(search, from_moments=True), table, 3)
    np.testing.assert_allclose(summed.metrics, held.metrics, rtol=1e-8)
    np.testing.assert_allclose(summed.best.predictor.coefficients, held.best.predictor.coefficients)


@pytest.mark.parametrize("name", PLANS)
def test_layout_and_spilling_change_nothing(name):
    spilled = run(PLANS[name], ranks=3, limit=20_000)
    np.testing.assert_allclose(spilled.metrics, run(PLANS[name]).metrics, rtol=1e-9)


@pytest.mark.parametrize("name", ["logistic", "tree"])
def test_scaling_and_bins_see_only_training_rows(name):
    search = dataclasses.replace(PLANS[name], keep_fits=True)
    changed = dataclasses.replace(TABLE, x=np.where(EXTRAS[:, :1] == 0, 50 * X + 0.25, X))
    fits = [run(search, table).fits for table in (TABLE, changed)]

    def numbers(fit):
        return (
            fit.predictor.coefficients if name == "logistic" else fit.predictor.trees[0].threshold
        )

    np.testing.assert_array_equal(*(numbers(own[0][1]) for own in fits))
    assert not np.array_equal(*(numbers(own[1][1]) for own in fits))


def test_a_search_resumes_after_its_last_measured_point():
    checkpoints, later = [], []
    whole = run(PLANS["tree"], progress=lambda *step: checkpoints.append(Checkpoint(*step)))
    resumed = run(
        PLANS["tree"], ranks=1, progress=lambda n, *_: later.append(n), start=checkpoints[2]
    )
    assert later == [4, 5, 6]
    np.testing.assert_array_equal(resumed.metrics, whole.metrics)


def test_other_folds_have_another_fingerprint():
    shifted = dataclasses.replace(TABLE, extras=np.roll(EXTRAS, 1, axis=0))
    one, other = (FoldRows(iter([t]), Cpu(), PLANS["tree"]).fingerprint for t in (TABLE, shifted))
    assert one != other


@pytest.mark.parametrize(
    ("extras", "message"),
    [
        (EXTRAS * [0, 1], "training data at fold 0 is empty"),
        (EXTRAS * [1, 0], "fold 0 has the weight 0"),
        (EXTRAS * [1, -1], "null, negative or not finite"),
    ],
)
def test_bad_folds_and_weights(extras, message):
    with pytest.raises(InvalidDataError, match=message):
        run(PLANS["linear"], dataclasses.replace(TABLE, extras=extras), ranks=2)
