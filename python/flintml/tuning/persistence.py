"""Saving and loading validators and their models, in MLlib's layout plus a side file."""

import json
import os
from collections.abc import Callable
from typing import Any, ClassVar

from pyspark.ml import Model
from pyspark.ml import tuning as stock
from pyspark.ml.param import Params
from pyspark.ml.util import MetaAlgorithmReadWrite, MLReader, MLWriter

from flintml.errors import InvalidParamError
from flintml.estimator import formats
from flintml.estimator.params import RUN_PARAMS
from flintml.estimator.persistence import opening, save_folder
from flintml.formats.metadata import Header, file_errors
from flintml.pipeline.parts import Needs, SavePlan, load_part
from flintml.spark.stock_errors import WrongClassError
from flintml.spark.storage.folder import literal

_GRID = "estimatorParamMaps"
_PARTS = "estimator", "evaluator"
_SUB_MODELS = "persistsubmodels"
# In its own form, pyspark wrote a grid's values bare until it began to encode them as Scala does.
_PYSPARK_ENCODES = hasattr(stock, "json")


class Persistent:
    _stock_class: ClassVar[Any]

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader:
        return _Reader(cls)

    @classmethod
    def _adopt(cls, original: Any) -> Any:
        """One of this class, from one of the stock class."""
        that = object.__new__(cls)
        that.__dict__.update(vars(original))
        return that

    @classmethod
    def _saved_names(cls) -> dict[Needs, str]:
        packages = "org.apache.spark.ml", "pyspark.ml", "flintml"
        names = (f"{package}.tuning.{cls._stock_class.__name__}" for package in packages)
        return dict(zip(Needs, names, strict=True))


class _Writer(MLWriter):
    def __init__(self, instance: Any) -> None:
        super().__init__()
        self._instance, self._fitted = instance, isinstance(instance, Model)

    def save(self, path: str | os.PathLike) -> None:
        layout = self._lay_out(self._wants_sub_models())
        save_folder(self, path, layout.write, nested=True)

    def _wants_sub_models(self) -> bool:
        options, held = dict(self.optionMap), getattr(self._instance, "subModels", None) is not None
        wanted = options.pop(_SUB_MODELS, str(held)).lower() if self._fitted else "false"
        if options or wanted not in ("true", "false"):
            raise InvalidParamError(
                "The only option is a model's persistSubModels, which is true or false. "
                f"Got {self.optionMap}."
            )
        if wanted == "true" and not held:
            raise InvalidParamError(
                "This model has no sub-models to persist. Fit with collectSubModels=True, or leave "
                "persistSubModels unset."
            )
        return wanted == "true"

    def _lay_out(self, sub_models: bool) -> SavePlan:
        instance, layout = self._instance, SavePlan(self.sparkSession, as_stock=self._fitted)
        grid, parts = self._grid()
        parts |= {name: instance.getOrDefault(name) for name in _PARTS}
        results, extras = {}, {}
        if self._fitted:
            parts["bestModel"] = instance.bestModel
            if sub_models:
                names = [f"subModels/{name}" for name in _flat(instance._sub_model_names())]
                parts |= zip(names, _flat(instance.subModels), strict=True)
            results = instance._results() | {"persistSubModels": sub_models}
            extras = instance._extras()
        need = max(map(layout.add, parts.values(), parts))
        # Like any estimator, a validator keeps our name, so that it comes back as ours.
        if not self._fitted or any(e["name"] == "featuresCols" for point in grid for e in point):
            need = Needs.FLINTML
        params = _plain(instance.extractParamMap())  # pyspark saves the defaults as set, too.
        metadata = {
            "class": instance._saved_names()[need],
            "uid": instance.uid,
            "paramMap": params | {_GRID: [_for_mllib(p, need) for p in grid]},
            "defaultParamMap": _plain(instance._defaultParamMap),
        }
        layout.add_header("", metadata | results, {"paramMap": {_GRID: grid}} | extras)
        return layout

    def _grid(self) -> tuple[list[list[dict[str, Any]]], dict[str, Any]]:
        """As JSON, and by folder the values that are stages."""
        owners, grid = _owners(self._instance), []
        parts: dict[str, Any] = {}
        for params in self._instance.getEstimatorParamMaps():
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


class _Reader(MLReader):
    def __init__(self, cls: Any) -> None:
        super().__init__()
        self._cls = cls

    def load(self, path: str | os.PathLike) -> Any:
        cls = self._cls
        with opening(self, path, cls) as saved:
            header = saved.header
            found = header.metadata["class"]
            # The stock writer names a user's subclass as it is.
            if found not in cls._saved_names().values() and (
                header.side or _GRID not in header.params
            ):
                raise WrongClassError(
                    f"it holds a {found}, says {header.file}. Load it with that class."
                )
            if not header.side:
                reader = cls._stock_class.read().session(saved.spark)
                return cls._adopt(reader.load(literal(str(saved.source))))
            with file_errors(header.side_file):
                contents = header.side["contents"]
            return self._read(header, lambda name: load_part(saved, name, contents))

    def _read(self, header: Header, load: Callable[[str], Any]) -> Any:
        metadata, fitted = header.metadata, issubclass(self._cls, Model)
        instance = self._cls(load("bestModel")) if fitted else self._cls()
        instance._resetUid(metadata["uid"])._setDefault(**metadata["defaultParamMap"])
        instance._set(**metadata["paramMap"] | {name: load(name) for name in _PARTS})
        owners = _owners(instance)

        def pair(entry: dict[str, Any]) -> tuple[Any, Any]:
            param = owners[entry["parent"]].getParam(entry["name"])
            if "folder" in entry:
                return param, load(entry["folder"])
            return param, formats.param_from_json(entry["value"])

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
    """After the param's conversion, since Scala refuses 1 for a double."""
    plain = formats.param_to_json(None if value is None else param.typeConverter(value))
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
            value = formats.param_to_json(formats.finite(formats.param_from_json(value)))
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
