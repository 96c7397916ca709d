"""Whatever is public on a stock estimator or model is on ours, and its columns look the same."""

import inspect

import pytest
from pyspark.ml.param import Param

from flintml.errors import InvalidParamError
from tests.estimator.surface.conftest import COLUMNS, IN_MLLIB, summary_of

each_in_mllib = pytest.mark.parametrize("name", IN_MLLIB)


def lacking(ours, stock):
    """Each public member of ``stock`` that ``ours`` lacks, or that is used in another way there."""

    def form(owner, name):
        found = inspect.getattr_static(owner, name)
        if isinstance(found, Param):
            return "param", found.typeConverter
        if inspect.isfunction(found) or isinstance(found, classmethod):
            parameters = inspect.signature(getattr(owner, name)).parameters.values()
            # setParams takes the params by name, and they are checked as members.
            return [(p.name, p.default) for p in parameters if name != "setParams"]
        return "value"

    public = [name for name in dir(stock) if not name.startswith("_")]
    return [n for n in public if n not in dir(ours) or form(ours, n) != form(stock, n)]


def test_the_walk_finds_a_member_that_is_missing_or_unlike():
    class Stock:
        size = property(len)

        def fit(self, dataset): ...
        def save(self): ...

    class Ours:
        def size(self): ...
        def fit(self, df): ...

    assert lacking(Ours(), Stock()) == ["fit", "save", "size"]


@each_in_mllib
def test_an_estimator_has_every_member(spark, name):
    kind = IN_MLLIB[name].kind
    assert lacking(kind(), kind._stock_class()) == []


@each_in_mllib
def test_a_model_has_every_member(both, name):
    ours, stock = both(name)
    assert lacking(ours, stock) == []
    assert ours.hasSummary == getattr(stock, "hasSummary", False)
    for member in dir(stock):
        if member[0] != "_" and isinstance(getattr(type(stock), member, None), property):
            getattr(ours, member)
    if ours.hasSummary:
        assert lacking(summary_of(ours), summary_of(stock)) == []


@each_in_mllib
def test_output_columns_have_mllibs_metadata(both, df, name):
    ours, stock = (model.copy() for model in both(name))
    extra = {param: param for param in ("leafCol", "varianceCol") if ours.hasParam(param)}
    wanted = stock._set(**extra).transform(df).schema
    if extra:  # The number of leaves depends on the trees, so compare like with like.
        wanted["leafCol"].metadata = (
            ours._set(**extra).cpu().transform(df).schema["leafCol"].metadata
        )
    for features in ("features", "array", COLUMNS):
        assert ours._set(**{ours._features_param: features}).transform(df).schema == wanted


def test_pmml_where_mllib_has_it(both, tmp_path):
    model, path = both("KMeans")[0], tmp_path / "pmml"
    path.mkdir()
    model.write().format("pmml").overwrite().save(str(path))
    assert (path / "part-00000").read_text().count("<Cluster ") == model.getK()
    with pytest.raises(InvalidParamError, match="only linear regression and KMeans"):
        both("PCA")[0].write().format("pmml")
