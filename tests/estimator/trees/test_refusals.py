"""Params and rows that trees cannot use."""

import pytest
from pyspark.ml.feature import StringIndexer, VectorAssembler
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

from flintml.classification import DecisionTreeClassifier, GBTClassifier, RandomForestClassifier
from flintml.errors import FlintError, InvalidDataError, InvalidParamError
from flintml.regression import DecisionTreeRegressor, GBTRegressor, RandomForestRegressor


@pytest.mark.parametrize(
    ("kind", "name", "values"),
    [
        (DecisionTreeRegressor, "maxDepth", [-1, 31]),
        (DecisionTreeRegressor, "maxBins", [1]),
        (DecisionTreeRegressor, "minInstancesPerNode", [0]),
        (DecisionTreeRegressor, "minWeightFractionPerNode", [-0.1, 0.5]),
        (DecisionTreeRegressor, "minInfoGain", [-0.1]),
        (DecisionTreeRegressor, "maxMemoryInMB", [-1]),
        (DecisionTreeRegressor, "checkpointInterval", [0]),
        (DecisionTreeRegressor, "impurity", ["gini"]),
        (DecisionTreeClassifier, "impurity", ["variance"]),
        (DecisionTreeClassifier, "thresholds", [[0.0, 0.0], [-1.0, 1.0]]),
        (RandomForestRegressor, "numTrees", [0]),
        (RandomForestRegressor, "subsamplingRate", [0.0, 1.1]),
        (RandomForestRegressor, "featureSubsetStrategy", ["0", "1.5", "-2", "half", "nan", ""]),
        (GBTRegressor, "maxIter", [0]),
        (GBTRegressor, "stepSize", [0.0, 1.1]),
        (GBTRegressor, "validationTol", [-0.1]),
        (GBTRegressor, "lossType", ["logistic"]),
        (GBTClassifier, "lossType", ["squared"]),
    ],
)
def test_a_param_out_of_range(df, kind, name, values):
    for value in values:
        with pytest.raises(InvalidParamError, match=f"{name} must"):
            kind(**{name: value}).fit(df)


@pytest.mark.parametrize(("name", "value"), [("cacheNodeIds", True), ("checkpointInterval", -1)])
def test_a_param_that_tunes_only_mllib(df, name, value):
    with pytest.warns(UserWarning, match=f"{name} has no effect"):
        DecisionTreeRegressor(**{name: value}).fit(df)


def test_the_default_seed_is_fixed(kind):
    assert kind().getSeed() == 0


def test_a_threshold_for_each_class(df):
    with pytest.raises(InvalidParamError, match=r"2 value.* 3 classes"):
        RandomForestClassifier(labelCol="three", numTrees=1, thresholds=[1, 1]).fit(df)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("if(label > 3, null, held)", "Validation column 'flag' holds a null"),
        ("int(held)", "Validation column 'flag' has the type int"),
        ("true", "true in every row"),
        ("false", "true in no row"),
    ],
)
def test_bad_validation_flags(df, flags, complaint):
    with pytest.raises(InvalidDataError, match=complaint):
        GBTRegressor(validationIndicatorCol="flag").fit(df.withColumn("flag", F.expr(flags)))


def test_boosting_learns_two_classes(df):
    with pytest.raises(InvalidDataError, match=r"'three' holds 2, but .* only the classes 0 and 1"):
        GBTClassifier(labelCol="three").fit(df)


def test_labels_with_gaps_and_without_sense(df):
    def fit(label, **metadata):
        labelled = df.select("features", F.expr(label).alias("label", metadata=metadata))
        return RandomForestClassifier(numTrees=2).fit(labelled)

    assert fit("array(0, 2, 5)[int(three)]").numClasses == 6
    assert fit("two", ml_attr={"type": "nominal", "num_vals": 4}).numClasses == 4
    for label, complaint in (
        ("three - 1", "holds -1"),
        ("three * 50", "100"),
        ("if(label > 4, 65535, two)", "65535"),
    ):
        with pytest.raises(InvalidDataError, match=complaint):
            fit(label)


@pytest.mark.parametrize(
    ("nominal", "complaint"),
    [
        ({"idx": 4}, "at index 4, is nominal, but"),
        ({"idx": 4, "num_vals": 33}, "maxBins"),
        ({"idx": 4, "num_vals": 8}, "Feature 4 holds 8"),
        ({"idx": 6, "num_vals": 2}, "feature 6"),
    ],
)
def test_categories_that_do_not_fit(df, nominal, complaint):
    described = df.withMetadata("features", {"ml_attr": {"attrs": {"nominal": [nominal]}}})
    with pytest.raises(InvalidDataError, match=complaint):
        DecisionTreeRegressor().fit(described)


def test_too_many_categories_name_their_column(spark):
    rows = spark.range(80).selectExpr("id as label", "id as distance", "string(id % 40) as dest")
    rows = StringIndexer(inputCol="dest", outputCol="airport").fit(rows).transform(rows)
    columns = ["distance", "airport"]
    rows = VectorAssembler(inputCols=columns, outputCol="features").transform(rows)
    for estimator in (GBTRegressor(), DecisionTreeRegressor(featuresCols=columns)):
        with pytest.raises(
            InvalidDataError, match=r"'airport', at index 1, has 40 .*maxBins to 40"
        ):
            estimator.fit(rows)


def test_a_model_that_no_rank_could_hold(spark, df):
    needs = r" needs about .* but the limit is"
    wide = [(Vectors.sparse(2**31 - 1, {n: 1.0}), n % 2.0) for n in range(40)]
    with pytest.raises(FlintError, match="2,147,483,647 features" + needs):
        GBTClassifier().fit(spark.createDataFrame(wide, ["features", "label"]))
    with pytest.raises(FlintError, match=rf"1,000,000,000 tree\(s\){needs}.*numTrees"):
        RandomForestRegressor(numTrees=10**9).fit(df)
    model = GBTRegressor(maxIter=2 * 10**9, validationIndicatorCol="held").fit(df)
    assert 1 < model.getNumTrees < 100


@pytest.mark.parametrize("param", ["leafCol", "varianceCol"])
def test_an_output_column_in_the_way(df, param):
    with pytest.raises(InvalidDataError, match=f"'w' already exists. Drop it, or set {param}"):
        DecisionTreeRegressor(**{param: "w"}).fit(df)
