import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from flintml.errors import InvalidDataError
from flintml.solvers.linear.logistic import LogisticSettings
from tests.solvers.layouts import (
    MIXED,
    PLAIN,
    SPARSE,
    Layout,
    dense_and_sparse,
    every_layout,
    random_rows,
    random_weights,
    weighted_or_not,
)
from tests.solvers.linear.logistic import both_families, fit, labelled, probabilities, real
from tests.solvers.reference import every_penalty, logistic_optimum, relative_error


def assert_optimal(x, y, w=None, layout=PLAIN, **options):
    model = fit(x, y, w, layout, **options)
    coefficients, intercepts = logistic_optimum(x, y, w, LogisticSettings(**options), model)
    assert model.convergence.converged
    assert relative_error(model.predictor.coefficients, coefficients) < 1e-4
    assert np.linalg.norm(model.predictor.intercepts - intercepts) <= 1e-4 * np.linalg.norm(
        intercepts
    )
    assert np.array_equal(model.predictor.coefficients == 0, coefficients == 0)


@every_penalty
@pytest.mark.parametrize("name", ["breast_cancer", "wine"])
def test_defaults_reach_the_optimum_of_real_data(method, name, penalty):
    assert_optimal(*real(name), reg_param=0.01, **penalty)


@pytest.mark.parametrize(
    "penalty",
    [
        {"reg_param": 0.001},
        {"reg_param": 0.01, "standardization": False, "fit_intercept": False},
        {"reg_param": 0.01, "elastic_net": 1.0},
    ],
    ids=["ridge", "raw-ridge", "lasso"],
)
def test_defaults_reach_the_optimum_of_digits(method, penalty):
    assert_optimal(*real("digits"), **penalty)


@both_families
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_unpenalized(method, classes, fit_intercept):
    assert_optimal(*labelled(classes), fit_intercept=fit_intercept)


@every_layout
@both_families
@weighted_or_not
def test_any_layout(method, layout, classes, weighted):
    w = random_weights(200, weighted)
    assert_optimal(*labelled(classes), w, layout, reg_param=0.03, elastic_net=0.5)


def test_two_classes_as_multinomial(method):
    x, y = labelled(2)
    assert fit(x, y, family="multinomial").predictor.coefficients.shape == (2, 6)
    assert_optimal(x, y, family="multinomial", reg_param=0.05)


@both_families
def test_wide_sparse_rows_match_scikit_learn(classes):
    rng = np.random.default_rng(0)
    x = sparse.csr_array(sparse.random(500, 3000, density=0.01, random_state=rng))
    y = (x @ rng.normal(size=(3000, classes))).argmax(axis=1)
    expected = LogisticRegression(C=1 / (500 * 0.01), tol=1e-12, solver="newton-cg").fit(x, y)
    layout = Layout(cuts=(0.3,), storage=("sparse",))
    model = fit(x, y, None, layout, reg_param=0.01, standardization=False)
    assert relative_error(model.predictor.coefficients, expected.coef_) < 1e-4
    assert_allclose(probabilities(model, x), expected.predict_proba(x), atol=1e-5)


@both_families
def test_weights_equal_repeated_rows(method, classes):
    x, y = labelled(classes)
    copies = np.arange(200) % 3 + 1
    # Not standardized, because MLlib's sample std tells weights from repeats.
    options = {"reg_param": 0.05, "elastic_net": 0.3, "standardization": False}
    weighted = fit(x, y, copies.astype(float), **options)
    repeated = fit(x.repeat(copies, axis=0), y.repeat(copies), **options)
    assert_allclose(probabilities(weighted, x), probabilities(repeated, x), atol=1e-5)


@both_families
def test_separable_classes_end_with_a_finite_model(method, classes):
    x = random_rows(100, 4, density=1)
    y = np.digitize(x[:, 0], np.quantile(x[:, 0], np.arange(1, classes) / classes))
    model = fit(x, y)
    assert model.convergence.converged
    assert probabilities(model, x)[np.arange(100), y].min() > 0.999


@pytest.mark.parametrize("reg_param", [0, 0.05])
@pytest.mark.parametrize(("present", "num_classes"), [([0, 2, 3], None), ([0, 1, 2], 5)])
def test_absent_classes_get_no_probability(method, reg_param, present, num_classes):
    x, y = labelled(3)
    model = fit(x, np.take(present, y), layout=MIXED, reg_param=reg_param, num_classes=num_classes)
    assert model.predictor.num_classes == len(model.predictor.coefficients) == (num_classes or 4)
    expected = probabilities(fit(x, y, reg_param=reg_param), x)
    assert_allclose(probabilities(model, x)[:, present], expected, atol=1e-5)


def test_ranks_that_each_lack_classes(method):
    x, y = labelled(3)
    order = np.argsort(y)
    assert_optimal(x[order], y[order], layout=Layout(cuts=(0.1, 0.9)), reg_param=0.01)


@pytest.mark.parametrize(
    ("label", "num_classes", "intercepts"),
    [(0, None, [-np.inf]), (0, 2, [-np.inf]), (1, None, [np.inf]), (2, None, [0, 0, np.inf])],
)
def test_a_single_label_is_certain(label, num_classes, intercepts):
    model = fit(random_rows(20, 3), np.full(20, label), layout=MIXED, num_classes=num_classes)
    assert model.predictor.num_classes == (num_classes or label + 1)
    assert model.predictor.intercepts.tolist() == intercepts
    assert np.array_equal(model.predictor.coefficients, np.zeros((len(intercepts), 3)))


def test_a_single_label_without_an_intercept_is_fitted(method):
    assert_optimal(random_rows(50, 3), np.ones(50), fit_intercept=False, reg_param=0.1)


@both_families
def test_constant_and_duplicate_columns(method, classes):
    x, y = labelled(classes)
    alone = fit(x, y).predictor.coefficients
    expected = np.c_[alone[:, :1] / 2, alone[:, 1:], alone[:, :1] / 2, np.zeros(len(alone))]
    model = fit(np.c_[x, x[:, 0], np.full(200, 0.1)], y, layout=SPARSE)
    assert_allclose(model.predictor.coefficients, expected, rtol=1e-3)


@pytest.mark.parametrize(("fit_intercept", "expected"), [(True, 0.75), (False, 0.5)])
def test_only_constant_columns(method, fit_intercept, expected):
    x = np.ones((4, 2))
    model = fit(x, np.array([0, 1, 1, 1]), fit_intercept=fit_intercept)
    assert_allclose(probabilities(model, x)[:, 1], expected)


@dense_and_sparse
@both_families
def test_huge_means_and_wild_scales(method, layout, classes):
    x, y = labelled(classes)
    scales = 2.0 ** np.array([-40, -20, 0, 0, 20, 40])
    moved = x + np.array([0, 0, 1e9, -1e9, 1e9, 0])
    model = fit(moved * scales, y, layout=layout, reg_param=0.01)
    expected = fit(x, y, reg_param=0.01)
    assert (
        relative_error(model.predictor.coefficients * scales, expected.predictor.coefficients)
        < 1e-5
    )
    assert_allclose(probabilities(model, moved * scales), probabilities(expected, x), atol=1e-5)


@both_families
def test_one_huge_mean_without_an_intercept_acts_as_one(method, classes):
    x, y = labelled(classes)
    stamped = np.c_[x, 1e9 + np.arange(200) % 2]
    model = fit(stamped, y, fit_intercept=False)
    assert_allclose(probabilities(model, stamped), probabilities(fit(x, y), x), atol=1e-5)


@both_families
def test_no_iterations_give_the_class_shares(method, classes):
    x, y = labelled(classes)
    model = fit(x, y, layout=MIXED, max_iter=0)
    assert not model.predictor.coefficients.any() and not model.convergence.converged
    assert_allclose(probabilities(model, x)[0], np.bincount(y) / 200)


@pytest.mark.parametrize(("max_iter", "converged"), [(2, False), (100, True)])
def test_progress_reports_each_iteration(method, max_iter, converged):
    (x, y), reports = real("breast_cancer"), []
    model = fit(x, y, progress=lambda *r: reports.append(r[:2]), reg_param=0.01, max_iter=max_iter)
    iterations, objectives = zip(*reports, strict=True)
    assert model.convergence.converged == converged
    assert iterations == tuple(range(1, model.convergence.iterations + 1))
    assert len(reports) <= max_iter and np.all(np.diff(objectives) < 1e-15)
    loss = -np.log(probabilities(model, x)[np.arange(len(y)), y]).mean()
    penalty = 0.01 * np.sum((model.predictor.coefficients * x.std(axis=0, ddof=1)) ** 2) / 2
    assert tuple(model.convergence.history[1:]) == objectives
    assert model.convergence.history[0] > objectives[0]
    assert objectives[-1] == model.convergence.objective == pytest.approx(loss + penalty)


def test_binomial_refuses_three_classes():
    with pytest.raises(InvalidDataError, match="there are 3 classes"):
        fit(*labelled(3), layout=MIXED, family="binomial")
