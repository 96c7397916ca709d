"""What the ranks are told of a pipeline's feature stages."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from flintml.errors import InvalidDataError
from flintml.serving.stages.base import FittedStage


class StageError(InvalidDataError):
    """The ranks met rows on which they cannot be sure to do what a stage does in Spark."""


@dataclass(frozen=True)
class Step:
    """One feature stage, before it is fitted."""

    name: str  # MLlib's class, without its package
    params: dict[str, Any]  # with the defaults
    inputs: list[str]
    outputs: list[str]

    def fitted(self, **data: Any) -> FittedStage:
        """The estimator's model, with this data."""
        return FittedStage(f"{self.name}Model", self.params, data)


@dataclass(frozen=True)
class Attributes:
    """What Spark's metadata says of a column's features, by index. A number is one feature."""

    arities: Mapping[int, int] = field(default_factory=dict)  # of the categorical ones
    names: Mapping[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class FeaturePlan:
    """The feature stages of one job, and what is known of the columns that it is sent."""

    steps: tuple[Step, ...]
    types: Mapping[str, str]  # Spark's, by ``key_of`` each name
    attributes: Mapping[str, Attributes]
    wanted: tuple[str, ...] = ()  # the columns that are read after the last step
    training: str | None = None  # a column that is 0 in the rows that no stage may learn from
    spark_version: tuple[int, int] = 4, 1


@contextlib.contextmanager
def blaming(stage: str) -> Iterator[None]:
    """Turn a refusal of some rows into a ``StageError`` that names the stage."""
    try:
        yield
    except StageError:
        raise
    except (InvalidDataError, NotImplementedError) as error:
        raise StageError(f"{stage}: {error}") from None
