"""Follows which features are categorical through the stages, as Spark's metadata does."""

from collections.abc import Mapping, Sequence

from flintml.preprocessing.plan import Attributes, FeaturePlan, Step
from flintml.serving.stages.base import FittedStage

Known = dict[str, Attributes]


def attributes_after(
    plan: FeaturePlan, fitted: Sequence[FittedStage], widths: Mapping[str, int]
) -> Known:
    """Each column's attributes after the fitted steps. ``widths`` has the sizes of vectors."""
    known = dict(plan.attributes)
    for step, stage in zip(plan.steps, fitted, strict=False):
        known |= dict.fromkeys(step.outputs, Attributes()) | _of_outputs(step, stage, known, widths)
    return known


def _of_outputs(step: Step, stage: FittedStage, known: Known, widths: Mapping[str, int]) -> Known:
    keeps = stage.params.get("handleInvalid") == "keep"
    match stage.name:
        case "StringIndexerModel":
            made = [Attributes({0: len(labels) + keeps}) for labels in stage.data["labelsArray"]]
        case "Bucketizer":  # The bucket for NaN is not counted.
            made = [Attributes({0: len(s) - 1}) for s in stage.each("splits", "splitsArray", list)]
        case "OneHotEncoderModel":
            sizes = (n + keeps - stage.params["dropLast"] for n in stage.data["categorySizes"])
            made = [Attributes(dict.fromkeys(range(size), 2)) for size in sizes]
        case "VectorIndexerModel":
            given = known.get(step.inputs[0], Attributes())
            found = {feature: len(pairs) + keeps for feature, pairs in stage.data["categoryMaps"]}
            made = [Attributes({**given.arities, **found}, given.names)]
        case "VectorAssembler":
            made = [assembled(step.inputs, known, widths)]
        case _:
            made = []
    return dict(zip(step.outputs, made, strict=False))


def assembled(
    columns: Sequence[str], known: Mapping[str, Attributes], widths: Mapping[str, int]
) -> Attributes:
    """The attributes of some columns side by side. Those without a width are numbers."""
    arities: dict[int, int] = {}
    names: dict[int, str] = {}
    start = 0
    for column in columns:
        own = known.get(column, Attributes())
        arities |= {start + index: arity for index, arity in own.arities.items()}
        if column in widths:
            names |= {start + index: f"{column}_{name}" for index, name in own.names.items()}
        else:
            names[start] = column
        start += widths.get(column, 1)
    return Attributes(arities, names)
