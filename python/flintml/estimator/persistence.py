"""Saving and loading, in MLlib's folder layout plus a side file for what MLlib lacks."""

import json
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from flintml import __version__
from flintml.errors import InvalidParamError, ModelFileError
from flintml.estimator import formats
from flintml.estimator.params import FlintParams
from flintml.spark.filesystem import RemoteFolder

S = TypeVar("S", bound="Saveable")

FORMAT_VERSION = 1
SIDE_FILE = "flintml.json"
# Spark 3.5 refuses a file that names one of these params of 4.x, which change no prediction.
_NEWER_PARAMS = ("intermediateStorageLevel", "pruneTree")


class Saveable(FlintParams, MLReadable, MLWritable):
    _stock_class: ClassVar[type]  # where MLlib has one
    # The attributes that hold DataFrames. Executors write and read those, each in its own folder.
    _frames: ClassVar[dict[str, str]] = {}
    _data_schema: ClassVar[StructType | None] = None
    _frames_folder: str | None = None

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls: type[S]) -> MLReader[S]:
        return _Reader(cls)

    @classmethod
    def _jvm_name(cls) -> str:
        module = cls._stock_class.__module__.replace("pyspark", "org.apache.spark")
        return f"{module}.{cls._stock_class.__name__}"

    @classmethod
    def _own_name(cls) -> str:
        """The public name, which stays valid if the class moves to another file."""
        ours = cls.__module__.startswith("flintml.")
        return f"{cls.__module__.rpartition('.')[0] if ours else cls.__module__}.{cls.__name__}"

    @classmethod
    def _stock_name(cls) -> str | None:
        return cls._jvm_name() if hasattr(cls, "_stock_class") else None

    def _saves_as_stock(self) -> bool:
        return False

    def _write_folder(self, folder: Path, spark_version: str) -> None:
        side = {
            "formatVersion": FORMAT_VERSION,
            "flintmlVersion": __version__,
            "paramMap": self._to_json(self._paramMap, ours=True),
            **self._extras(),
        }
        formats.write_metadata(folder / "metadata", self._metadata(spark_version))
        (folder / SIDE_FILE).write_text(json.dumps(side, indent=1))
        self._write_data(folder, spark_version)

    def _metadata(self, spark_version: str) -> dict[str, Any]:
        return {
            "class": self._jvm_name() if self._saves_as_stock() else self._own_name(),
            "timestamp": int(time.time() * 1000),
            "sparkVersion": spark_version,
            "uid": self.uid,
            "paramMap": self._to_json(self._paramMap, ours=False),
            "defaultParamMap": self._to_json(self._defaultParamMap, ours=False),
        }

    def _to_json(self, params: dict, ours: bool) -> dict[str, Any]:
        return {
            param.name: formats.param_to_json(value)
            for param, value in params.items()
            if ours == (self._is_ours(param.name) or param.name in _NEWER_PARAMS)
        }

    def _write_data(self, folder: Path, spark_version: str) -> None:
        if self._data_schema is not None:
            formats.write_table(folder / "data", self._data_schema, self._data_rows())

    @classmethod
    def _read_data(cls: type[S], fetch: Callable[[str], Path], metadata: dict[str, Any]) -> S:
        """``fetch`` gives a local copy of one of the saved folders."""
        schema = cls._data_schema
        return cls._from_data_rows(formats.read_table(fetch("data"), schema) if schema else [])

    def _write_frames(self, folder: RemoteFolder) -> None:
        for child, attribute in self._frames.items():
            frame: DataFrame = getattr(self, attribute)
            folder.write_frame(child, frame)

    def _read_frames(self, folder: RemoteFolder) -> None:
        for child, attribute in self._frames.items():
            setattr(self, attribute, folder.read_frame(child))
        self._frames_folder = str(folder)

    def _data_rows(self) -> list[tuple]:
        return []

    @classmethod
    def _from_data_rows(cls: type[S], rows: list[Any]) -> S:
        return cls()

    def _extras(self) -> dict[str, Any]:
        return {}

    def _restore_extras(self, extras: dict[str, Any]) -> None:
        pass


class _Writer(MLWriter):
    def __init__(self, instance: Saveable) -> None:
        super().__init__()
        self._instance = instance

    def format(self, source: str) -> MLWriter:
        if source != "internal":
            raise InvalidParamError(
                f"flintml does not write {source!r}. Use model.cpu().write().format({source!r})."
            )
        return self

    def save(self, path: str | os.PathLike) -> None:
        if self.optionMap:
            raise InvalidParamError(f"Saving takes no options, but got {list(self.optionMap)}.")
        target = RemoteFolder(self.sparkSession, os.fspath(path))
        if target.exists() and not self.shouldOverwrite:
            raise ModelFileError(
                f"{path} already exists. To replace it, use write().overwrite().save(path)."
            )
        with tempfile.TemporaryDirectory(prefix="flintml-") as staging:
            self._instance._write_folder(Path(staging), self.sparkSession.version)
            target.replace_with(Path(staging), self._instance._write_frames)
        if self._instance._frames_folder == str(target):  # The files that it read are gone.
            self._instance._read_frames(target)


class _Reader(MLReader[S]):
    def __init__(self, cls: type[S]) -> None:
        super().__init__()
        self._cls = cls

    def load(self, path: str | os.PathLike) -> S:
        source = RemoteFolder(self.sparkSession, os.fspath(path))
        if not source.exists():
            raise ModelFileError(f"Cannot load {path}: it does not exist.")
        with tempfile.TemporaryDirectory(prefix="flintml-") as staging:
            try:
                return self._read(source, Path(staging))
            except ModelFileError:
                raise
            except (ValueError, TypeError, LookupError, AttributeError, OSError) as error:
                cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
                raise ModelFileError(
                    f"Cannot load {path} as a {self._cls.__name__}: "
                    + cause.replace(staging, os.fspath(path))
                ) from error

    def _read(self, source: RemoteFolder, folder: Path) -> S:
        cls = self._cls
        for child in ("metadata", SIDE_FILE):
            source.download(child, folder)
        metadata = formats.read_metadata(folder / "metadata")
        if metadata["class"] not in (cls._stock_name(), cls._own_name()):
            raise ValueError(f"it holds a {metadata['class']}. Load it with that class.")
        # Without its side file, one of our own classes would come back with params missing.
        ours = (folder / SIDE_FILE).exists() or metadata["class"] != cls._stock_name()
        side = formats.read_json(folder / SIDE_FILE) if ours else {}
        if side and side["formatVersion"] > FORMAT_VERSION:
            raise ValueError(f"flintml {side['flintmlVersion']} saved it. Upgrade flintml.")

        def fetch(child: str) -> Path:
            source.download(child, folder)
            return folder / child

        instance = cls._read_data(fetch, metadata)._resetUid(metadata["uid"])

        def values(saved: dict[str, Any]) -> dict[str, Any]:
            return {
                name: formats.param_from_json(value)
                for name, value in saved.items()
                if name not in _NEWER_PARAMS or instance.hasParam(name)
            }

        instance._setDefault(**values(metadata["defaultParamMap"]))
        instance._set(**values(metadata["paramMap"] | side.get("paramMap", {})))
        if side:
            instance._restore_extras(side)
        instance._read_frames(source)
        return instance
