"""Applies a fitted pipeline's stages to a DataFrame."""

from collections.abc import Sequence

from pyspark.ml import Transformer
from pyspark.sql import DataFrame

from flintml.spark.backend import is_connect


def apply_stages(stages: Sequence[Transformer], dataset: DataFrame) -> DataFrame:
    """Return the dataset with the columns that the stages add, in order."""
    if is_connect(dataset):
        for stage in stages:
            dataset = stage.transform(dataset)
        return dataset
    from flintml.spark.classic.feature_scorer import FeatureFuser  # It needs py4j.

    fuser = FeatureFuser()
    for stage in stages:
        dataset = fuser.transform(stage, dataset)
    return dataset
