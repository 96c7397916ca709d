"""Applies a fitted pipeline's stages to a DataFrame."""

from collections.abc import Sequence

from pyspark.ml import Transformer
from pyspark.sql import DataFrame


def apply_stages(stages: Sequence[Transformer], dataset: DataFrame) -> DataFrame:
    """Return the dataset with the columns that the stages add, in order."""
    for stage in stages:
        dataset = stage.transform(dataset)
    return dataset
