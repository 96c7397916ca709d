"""On drawn params, weights, sparsity and layouts, we minimize what MLlib does, and no worse.

NumPy computes each objective from a model's numbers. That it equals the one which MLlib reports for
its own model shows that it is MLlib's, however early MLlib stopped.
"""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, assume, given, settings
from hypothesis import strategies as st
from pyspark.ml.linalg import DenseMatrix, DenseVector, Vectors

from flintml.classification import LogisticRegression
from flintml.clustering import KMeans
from flintml.estimator.linear import linear_settings
from flintml.regression import LinearRegression
from flintml.solvers.linear.huber import HuberSettings
from flintml.solvers.linear.standardization import LinearSettings
from tests.solvers import reference
from tests.support.frames import frame, sparse

STORAGE = {"dense": [Vectors.dense], "sparse": [sparse], "mixed": [Vectors.dense, sparse]}
STOCK_ITERATIONS = 40

few_or_many = pytest.mark.parametrize(
    "examples", [3, pytest.param(40, marks=[pytest.mark.slow, pytest.mark.timeout(900)])]
)


def check_drawn(examples, check, **strategies):
    @settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],  # Each step of shrinking would take two fits.
        suppress_health_check=list(HealthCheck),
    )
    @given(st.fixed_dictionaries(strategies))
    def run(drawn):
        assume(drawn["table"].seed)  # Hypothesis starts with all defaults, which others test.
        check(**drawn)

    run()


@dataclass(frozen=True)
class Table:
    seed: int
    rows: int
    num_features: int
    density: float
    storage: str
    weights: str
    cuts: list[float]
    ranks: int

    def draw(self):
        """A generator, and columns of unlike means and scales."""
        rng, shape = np.random.default_rng(self.seed), (self.rows, self.num_features)
        x = (
            rng.normal(size=shape)
            + rng.normal(size=(self.rows, 1))
            + rng.normal(size=self.num_features)
        )
        return rng, x * rng.uniform(0.2, 5, self.num_features) * (rng.random(shape) < self.density)

    def w(self):
        w = np.random.default_rng(self.seed + 1).uniform(0.2, 3, self.rows)
        w[::5] *= self.weights != "some zero"
        return np.ones(self.rows) if self.weights == "none" else w

    def fit_both(self, spark, kind, x, y, params, iterations=STOCK_ITERATIONS):
        ends = [int(cut * self.rows) for cut in sorted(self.cuts)]
        sizes = np.diff([0, *ends, self.rows]).tolist()
        df = frame(spark, x, y, self.w(), sizes, STORAGE[self.storage]).cache()
        params = params | ({} if self.weights == "none" else {"weightCol": "w"})
        try:
            ours = kind(**params, num_workers=self.ranks).fit(df)
            return ours, kind._stock_class(**params, maxIter=iterations).fit(df.coalesce(1))
        finally:
            df.unpersist()


tables = st.builds(
    Table,
    seed=st.integers(0, 1 << 30),
    rows=st.integers(60, 150),
    num_features=st.integers(1, 8),
    density=st.sampled_from([1, 0.6, 0.25]),
    storage=st.sampled_from(list(STORAGE)),
    weights=st.sampled_from(["none", "uneven", "some zero"]),
    cuts=st.lists(st.floats(0, 1), max_size=4),  # Partitions may be empty.
    ranks=st.integers(1, 3),
)


def linear_params(**others):
    shared = {
        "regParam": st.sampled_from([0.05, 0.0, 0.003, 1.0]),
        "fitIntercept": st.booleans(),
        "standardization": st.booleans(),
    }
    return st.fixed_dictionaries(shared | others)


ELASTIC_NET = st.sampled_from([0.4, 0.0, 1.0])


def assert_no_worse(objective, ours, theirs, their_report):
    assert objective(theirs) == pytest.approx(their_report, rel=1e-9)
    assert objective(ours) == pytest.approx(ours.fit_report.objective, rel=1e-7)
    assert objective(ours) <= objective(theirs) * (1 + 1e-7)


def regression_rows(table):
    rng, x = table.draw()
    return x, x @ rng.normal(size=table.num_features) + 2 + rng.standard_t(2, table.rows)


@few_or_many
def test_least_squares(spark, examples):
    def check(table, params):
        (x, y), w, sample = regression_rows(table), table.w(), params["solver"] == "l-bfgs"
        ours, theirs = table.fit_both(spark, LinearRegression, x, y, params)
        own = LinearSettings(**linear_settings(ours))

        def objective(model):
            numbers = model.coefficients.toArray(), model.intercept
            return reference.least_squares_objective(x, y, w, own, *numbers, sample)

        # A closed form reports nothing, but it is exact: so it must match our optimum.
        reported = theirs.summary.objectiveHistory[-1] * reference.std(y, w, sample) ** 2
        assert_no_worse(objective, ours, theirs, reported or objective(ours))

    solver = st.sampled_from(["l-bfgs", "auto", "normal"])
    params = linear_params(elasticNetParam=ELASTIC_NET, solver=solver)
    check_drawn(examples, check, table=tables, params=params)


@few_or_many
def test_huber(spark, examples):
    def check(table, params):
        x, y = regression_rows(table)
        ours, theirs = table.fit_both(spark, LinearRegression, x, y, params | {"loss": "huber"})
        own = HuberSettings(**linear_settings(ours), epsilon=params["epsilon"])

        def objective(model):
            numbers = model.coefficients.toArray(), model.intercept, model.scale
            return reference.huber_objective(x, y, table.w(), own, *numbers)

        assert_no_worse(objective, ours, theirs, theirs.summary.objectiveHistory[-1])

    check_drawn(examples, check, table=tables, params=linear_params(epsilon=st.floats(1.1, 4)))


def draw_bounds(rng, sides, outputs, num_features, intercept):
    lower = rng.uniform(-0.5, 0.2, (outputs, num_features + 1))
    upper = lower + rng.uniform(0, 0.7, lower.shape)
    lower[rng.random(lower.shape) < 0.2], upper[rng.random(lower.shape) < 0.2] = -np.inf, np.inf
    bounds = {}
    for side, table in (("lower", lower), ("upper", upper)):
        bounds[f"{side}BoundsOnCoefficients"] = DenseMatrix(
            outputs, num_features, table[:, 1:].T.ravel()
        )
        bounds[f"{side}BoundsOnIntercepts"] = DenseVector(table[:, 0]) if intercept else None
    return {name: bounds[name] for name in sides if bounds[name] is not None}


@few_or_many
@pytest.mark.parametrize("bounded", [False, True], ids=["free", "bounded"])
def test_logistic(spark, examples, bounded):
    def check(table, params, classes, sides):
        rng, x = table.draw()
        margins = (x - x.mean(axis=0)) @ rng.normal(0, 0.1, (table.num_features, classes))
        y = (margins + rng.gumbel(size=margins.shape)).argmax(axis=1)
        outputs = classes if classes > 2 or params["family"] == "multinomial" else 1
        bounds = draw_bounds(rng, sides, outputs, table.num_features, params["fitIntercept"])
        ours, theirs = table.fit_both(spark, LogisticRegression, x, y, params | bounds)
        own = LinearSettings(**linear_settings(ours))

        def objective(model):
            numbers = model.coefficientMatrix.toArray(), model.interceptVector.toArray()
            return reference.logistic_objective(x, y, table.w(), own, *numbers)

        assert_no_worse(objective, ours, theirs, theirs.summary.objectiveHistory[-1])
        for name, bound in bounds.items():
            found = ours.interceptVector if name.endswith("Intercepts") else ours.coefficientMatrix
            excess = found.toArray() - bound.toArray()
            assert np.all(excess >= 0 if name.startswith("lower") else excess <= 0)

    names = [f"{s}BoundsOn{w}" for w in ("Coefficients", "Intercepts") for s in ("lower", "upper")]
    family = st.sampled_from(["auto", "multinomial"])
    check_drawn(
        examples,
        check,
        table=tables,
        params=linear_params(family=family, elasticNetParam=st.just(0) if bounded else ELASTIC_NET),
        classes=st.integers(2, 4),
        sides=st.sets(st.sampled_from(names), min_size=1) if bounded else st.just(()),
    )


@few_or_many
def test_kmeans(spark, examples):
    def check(table, params):
        # The two sides start apart, so clusters are distinct enough for luck to play no part.
        rng, noise = table.draw()
        k, cosine = params["k"], params["distanceMeasure"] == "cosine"
        x = np.c_[noise, 300 * np.eye(k)[rng.permutation(table.rows) % k]]
        ours, theirs = table.fit_both(spark, KMeans, x, None, params)

        def cost(model):
            centers = np.array(model.clusterCenters())
            if cosine:
                norms = np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(centers, axis=1))
                return table.w() @ (1 - x @ centers.T / norms).min(axis=1)
            return table.w() @ np.square(x[:, None] - centers).sum(axis=2).min(axis=1)

        assert_no_worse(cost, ours, theirs, theirs.summary.trainingCost)

    params = {
        "k": st.integers(2, 5),
        "seed": st.integers(0, 1000),
        "initSteps": st.integers(2, 4),
        "tol": st.just(1e-12),
        "distanceMeasure": st.sampled_from(["euclidean", "cosine"]),
    }
    check_drawn(examples, check, table=tables, params=st.fixed_dictionaries(params))
