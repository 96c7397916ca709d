"""Saving and loading validators and their models, in MLlib's layout plus a side file."""

import json
from collections.abc import Callable
from typing import Any, ClassVar

from pyspark.ml import Model
from pyspark.ml import tuning as stock
from pyspark.ml.param import Params
from pyspark.ml.util import MetaAlgorithmReadWrite
from pyspark.sql import SparkSession

from flintml.errors import InvalidParamError
from flintml.estimator.param_json import finite, param_from_json, param_to_json
from flintml.estimator.params import RUN_PARAMS
from flintml.estimator.read_write import ReadWriteMixin, SavedFolder
from flintml.formats.metadata import Header, file_errors
from flintml.pipeline.parts import Needs, SavePlan, load_part
from flintml.registry import SAVED_PREFIXES
from flintml.spark.storage.folder import Folder, literal

_GRID = "estimatorParamMaps"
_PARTS = "estimator", "evaluator"
_SUB_MODELS = "persistsubmodels"
# In its own form, pyspark wrote a grid's values bare until it began to encode them as Scala does.
_PYSPARK_ENCODES = hasattr(stock, "json")


class ValidatorFiles(ReadWriteMixin):
    """The files of a validator or its model: a header, and a folder for each part."""

    _stock_class: ClassVar[Any]
    _holds_parts = True

    @classmethod
    def _adopt(cls, original: Any) -> Any:
        """Make an instance of this class from one of the stock class."""
        that = object.__new__(cls)
        that.__dict__.update(vars(original))
        return that

    @classmethod
    def _saved_names(cls) -> dict[Needs, str]:
        names = (f"{prefix}tuning.{cls._stock_class.__name__}" for prefix in SAVED_PREFIXES)
        return dict(zip(Needs, names, strict=True))

    def _plan_save(
        self: Any, spark: SparkSession, options: dict[str, Any]
    ) -> Callable[[Folder], None]:
        fitted = isinstance(self, Model)
        sub_models = self._wants_sub_models(options)
        grid, parts = self._grid_as_json()
        parts |= {name: self.getOrDefault(name) for name in _PARTS}
        results = {}
        side = {"paramMap": {_GRID: grid}}
        if fitted:
            parts["bestModel"] = self.bestModel
            if sub_models:
                names = [f"subModels/{name}" for name in _flat(self._sub_model_names())]
                parts |= zip(names, _flat(self.subModels), strict=True)
            results = self._results() | {"persistSubModels": sub_models}
            side |= self._extras()
        plan = SavePlan(spark, as_stock=fitted)
        need = max(map(plan.add, parts.values(), parts))
        # Like any estimator, a validator keeps our name, so that it comes back as ours.
        if not fitted or any(e["name"] == "featuresCols" for point in grid for e in point):
            need = Needs.FLINTML
        params = _plain(self.extractParamMap())  # pyspark saves the defaults as set, too.
        metadata = {
            "class": self._saved_names()[need],
            "uid": self.uid,
            "paramMap": params | {_GRID: [_for_mllib(point, need) for point in grid]},
            "defaultParamMap": _plain(self._defaultParamMap),
        }
        plan.add_header("", metadata | results, side)
        return plan.write

    def _wants_sub_models(self, options: dict[str, Any]) -> bool:
        held = getattr(self, "subModels", None) is not None
        known = {_SUB_MODELS} if isinstance(self, Model) else set()
        wanted = options.get(_SUB_MODELS, str(held)).lower()
        if options.keys() - known or wanted not in ("true", "false"):
            raise InvalidParamError(
                "The only option is a model's persistSubModels, which is true or false. "
                f"Got {options}."
            )
        if wanted == "true" and not held:
            raise InvalidParamError(
                "This model has no sub-models to persist. Fit with collectSubModels=True, or leave "
                "persistSubModels unset."
            )
        return wanted == "true"

    def _grid_as_json(self: Any) -> tuple[list[list[dict[str, Any]]], dict[str, Any]]:
        """The grid as JSON, and by folder those of its values that are stages."""
        owners = _owners(self)
        grid = []
        parts: dict[str, Any] = {}
        for params in self.getEstimatorParamMaps():
            point = []
            for param, value in params.items():
                if param.parent not in owners:
                    raise InvalidParamError(
                        f"Cannot save the grid, since its {param.name} belongs to {param.parent}, "
                        "which is not being tuned. Take the param from the estimator or a stage."
                    )
                entry = {"parent": param.parent, "name": param.name}
                if isinstance(value, Params):
                    entry["folder"] = f"epm_{param.name}{len(parts)}"
                    parts[entry["folder"]] = value
                else:
                    entry["value"] = _to_json(param, value)
                point.append(entry)
            grid.append(point)
        return grid, parts

    @classmethod
    def _load(cls, saved: SavedFolder) -> Any:
        header = saved.header
        named = header.metadata["class"] in cls._saved_names().values()
        # The stock writer names a user's subclass as it is.
        if not named and (header.side or _GRID not in header.params):
            raise saved.wrong_class()
        if not header.side:
            reader = cls._stock_class.read().session(saved.spark)
            return cls._adopt(reader.load(literal(str(saved.source))))
        with file_errors(header.side_file):
            contents = header.side["contents"]
        return cls._from_parts(header, lambda name: load_part(saved, name, contents))

    @classmethod
    def _from_parts(cls: Any, header: Header, load: Callable[[str], Any]) -> Any:
        metadata = header.metadata
        fitted = issubclass(cls, Model)
        instance = cls(load("bestModel")) if fitted else cls()
        instance._resetUid(metadata["uid"])._setDefault(**metadata["defaultParamMap"])
        instance._set(**metadata["paramMap"] | {name: load(name) for name in _PARTS})
        owners = _owners(instance)

        def pair(entry: dict[str, Any]) -> tuple[Any, Any]:
            param = owners[entry["parent"]].getParam(entry["name"])
            if "folder" in entry:
                return param, load(entry["folder"])
            return param, param_from_json(entry["value"])

        grid = [dict(map(pair, point)) for point in header.side["paramMap"][_GRID]]
        instance._set(**{_GRID: grid})
        if fitted:
            instance._restore(metadata, header.side)
            if metadata["persistSubModels"]:
                names = instance._sub_model_names()
                instance.subModels = _mapped(names, lambda name: load(f"subModels/{name}"))
        return instance


def _owners(validator: Any) -> dict[str, Params]:
    return MetaAlgorithmReadWrite.getUidMap(validator.getEstimator())


def _plain(params: dict) -> dict[str, Any]:
    return {p.name: value for p, value in params.items() if p.name not in (*_PARTS, _GRID)}


def _to_json(param: Any, value: Any) -> Any:
    """A grid's value as JSON, after the param's conversion, since Scala refuses 1 for a double."""
    plain = param_to_json(None if value is None else param.typeConverter(value))
    try:
        json.dumps(plain)
    except TypeError as error:
        raise InvalidParamError(f"Cannot save the grid's {param.name}: {error}.") from error
    return plain


def _for_mllib(point: list[dict[str, Any]], need: Needs) -> list[dict[str, Any]]:
    entries = []
    for entry in point:
        inline = "value" in entry
        value = entry["value"] if inline else entry["folder"]
        if value is None or entry["name"] in RUN_PARAMS:
            continue
        if inline:
            value = param_to_json(finite(param_from_json(value)))
        if need == Needs.PYSPARK:
            fields = {
                "value": json.dumps(value) if inline and _PYSPARK_ENCODES else value,
                "isJson": inline,
            }
        else:
            fields = {"value": json.dumps(value), "isJson": json.dumps(inline)}
        entries.append({"parent": entry["parent"], "name": entry["name"], **fields})
    return entries


def _flat(nested: Any) -> list[Any]:
    return (
        [item for part in nested for item in _flat(part)] if isinstance(nested, list) else [nested]
    )


def _mapped(nested: Any, function: Callable[[Any], Any]) -> Any:
    if isinstance(nested, list):
        return [_mapped(part, function) for part in nested]
    return function(nested)
