"""spark-rapids-ml's constructor keywords."""

import re
from pathlib import Path

import pytest

from flintml.classification import LogisticRegression, RandomForestClassifier
from flintml.clustering import KMeans
from flintml.errors import InvalidParamError
from flintml.estimator.cuml_aliases import Alias
from flintml.feature import PCA
from flintml.regression import GBTRegressor, LinearRegression, RandomForestRegressor
from tests.support.catalog import ENTRIES, NEIGHBORS


@pytest.mark.parametrize(
    ("kind", "given", "meant"),
    [
        (KMeans, {"n_clusters": 7, "max_iter": 3}, {"k": 7, "maxIter": 3}),
        (KMeans, {"init": "scalable-k-means++", "random_state": None}, {"initMode": "k-means||"}),
        (KMeans, {"init": "random", "random_state": 4}, {"initMode": "random", "seed": 4}),
        (PCA, {"n_components": 2}, {"k": 2}),
        (LinearRegression, {"alpha": 2, "l1_ratio": 1}, {"regParam": 2, "elasticNetParam": 1}),
        (LogisticRegression, {"fit_intercept": False}, {"fitIntercept": False}),
        (RandomForestClassifier, {"n_estimators": 9, "n_bins": 8}, {"numTrees": 9, "maxBins": 8}),
        (RandomForestClassifier, {"max_features": None}, {"featureSubsetStrategy": "all"}),
        (RandomForestClassifier, {"max_depth": None}, {"maxDepth": 30}),
        (RandomForestClassifier, {"max_features": 1}, {"featureSubsetStrategy": "1"}),
        (RandomForestClassifier, {"max_features": 1.0}, {"featureSubsetStrategy": "1.0"}),
        (RandomForestRegressor, {"split_criterion": "mse"}, {"impurity": "variance"}),
    ],
)
def test_a_keyword_sets_mllibs_param(kind, given, meant):
    for estimator in (kind(**given), kind().setParams(**given)):
        assert {param.name: value for param, value in estimator._paramMap.items()} == meant


def test_a_keyword_without_a_twin_names_its_replacement():
    with pytest.raises(InvalidParamError, match="Use regParam, which is 1 / C"):
        LogisticRegression(C=10)


def test_a_keyword_and_its_param_together_are_refused():
    with pytest.raises(InvalidParamError, match="n_clusters means k"):
        KMeans(k=2, n_clusters=3)


def test_a_keyword_belongs_to_its_estimator():
    with pytest.raises(TypeError, match="no param 'n_estimators'"):
        GBTRegressor(n_estimators=3)


@pytest.mark.parametrize("entry", ENTRIES + NEIGHBORS, ids=str)
def test_every_keyword_leads_somewhere_and_is_documented(entry):
    aliases = entry.kind._aliases
    page = (Path(__file__).parents[3] / "docs/reference/compatibility.md").read_text()
    assert aliases.keys() <= set(re.findall(r"`(\w+)`", page))
    for meaning in aliases.values():
        assert not isinstance(meaning, Alias) or entry.takes(meaning.param)
