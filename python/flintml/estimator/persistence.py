"""Saving and loading, in MLlib's folder layout plus a side file for what MLlib lacks."""

import contextlib
import functools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from pyspark.ml.param import TypeConverters
from pyspark.ml.util import MLReadable, MLWritable
from pyspark.sql import SparkSession

from flintml import __version__, registry
from flintml.errors import InvalidParamError, ModelFileError
from flintml.estimator.param_json import finite, param_from_json, param_to_json
from flintml.estimator.params import FlintParams
from flintml.estimator.read_write import ReadWriteMixin, SavedFolder
from flintml.formats.metadata import BadFileError, Header, file_errors, missing_side, write_header
from flintml.formats.parquet import LARGE_ARRAYS, Fetch
from flintml.spark.storage.folder import Folder

S = TypeVar("S", bound="PersistenceMixin")

# Spark 3.5 refuses a file that names one of these params of 4.x, which change no prediction.
_NEWER_PARAMS = ("intermediateStorageLevel", "pruneTree")


class PersistenceMixin(FlintParams, ReadWriteMixin, MLReadable, MLWritable):
    """The files of an estimator or a model: its params, its data, and any DataFrames."""

    _stock_class: ClassVar[type]  # where MLlib has one
    # The attributes that hold DataFrames. Executors write and read those, each in its own folder.
    _frames: ClassVar[dict[str, str]] = {}
    _frames_folder: str | None = None

    @classmethod
    def _jvm_name(cls) -> str:
        module = cls._stock_class.__module__.replace("pyspark", "org.apache.spark")
        return f"{module}.{cls._stock_class.__name__}"

    @classmethod
    def _own_name(cls) -> str:
        return registry.public_name(cls)

    @classmethod
    def _stock_name(cls) -> str | None:
        return cls._jvm_name() if hasattr(cls, "_stock_class") else None

    def _saves_as_stock(self) -> bool:
        return False

    def _plan_save(self, spark: SparkSession, options: dict[str, Any]) -> Callable[[Folder], None]:
        if options:
            raise InvalidParamError(f"Saving takes no options, but got {list(options)}.")
        return functools.partial(self._write_into, spark_version=spark.version)

    def _after_save(self, target: Folder) -> None:
        if self._frames_folder == str(target):  # The files that it read are gone.
            self._read_frames(target)

    def _write_into(self, target: Folder, spark_version: str) -> None:
        for child, name in self._frames.items():
            target.write_frame(child, getattr(self, name))
        with contextlib.ExitStack() as cleanup:
            try:
                staging = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="flintml-"))
                self._write_folder(Path(staging), spark_version)
            except ModelFileError:
                raise
            except OSError as error:
                raise OSError(
                    f"{error}. It is first written to the driver's {tempfile.gettempdir()}, which "
                    "TMPDIR changes."
                ) from error
            target.write_model(Path(staging))

    def _write_folder(self, folder: Path, spark_version: str) -> None:
        self._write_data(folder, spark_version)
        metadata = self._metadata(spark_version)
        if large := (folder / LARGE_ARRAYS).exists():  # MLlib must refuse these files.
            metadata |= {"class": self._own_name(), "largeArrays": True}
        side = {
            "formatVersion": 2 if large else 1,
            "flintmlVersion": __version__,
            "paramMap": self._to_json(self._paramMap, ours=True),
            **self._extras(),
        }
        write_header(folder, metadata, side)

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
        """What goes into our side file, or into MLlib's file. An infinite value goes into both."""
        chosen = {}
        for param, value in params.items():
            only_ours = self._is_ours(param.name) or param.name in _NEWER_PARAMS
            for_mllib = finite(value)
            if ours and (only_ours or for_mllib is not value):
                chosen[param.name] = value
            elif not (ours or only_ours):
                chosen[param.name] = for_mllib
        return {name: param_to_json(value) for name, value in chosen.items()}

    def _write_data(self, folder: Path, spark_version: str) -> None:
        """Write what has been learned into a folder on the local disk."""

    @classmethod
    def _load(cls: type[S], saved: SavedFolder) -> S:
        header = saved.header
        metadata = header.metadata
        if metadata["class"] not in (cls._stock_name(), cls._own_name()):
            raise saved.wrong_class()
        if not header.side and metadata["class"] != cls._stock_name():
            raise missing_side(header.side_file)
        with file_errors(header.file):  # The data's own faults are named where it is read.
            instance = cls._read_data(saved.fetch, metadata)._resetUid(metadata["uid"])
        instance._restore_params(header)
        if instance._frames:
            instance._read_frames(saved.source)
            instance._frames_folder = str(saved.target)  # Saving there deletes its backup too.
        return instance

    def _restore_params(self, header: Header) -> None:
        def values(file: Path, saved: dict[str, Any]) -> dict[str, Any]:
            if unknown := [n for n in saved if not self.hasParam(n) and n not in _NEWER_PARAMS]:
                raise BadFileError(
                    f"{file} has the unknown param {unknown[0]!r}. If a newer Spark or flintml "
                    "saved it, upgrade."
                )
            floats = {p.name for p in self.params if p.typeConverter is TypeConverters.toFloat}
            return {n: param_from_json(saved[n], n in floats) for n in filter(self.hasParam, saved)}

        metadata = header.metadata
        with file_errors(header.file):
            if unset := [name for name, value in metadata["paramMap"].items() if value is None]:
                raise ValueError(f"{unset[0]} is null")  # It would silently get its default.
            self._setDefault(**values(header.file, metadata["defaultParamMap"]))
            self._set(**values(header.file, metadata["paramMap"]))
        if header.side:
            with file_errors(header.side_file):
                self._set(**values(header.side_file, header.side["paramMap"]))
                self._restore_extras(header.side)

    @classmethod
    def _read_data(cls: type[S], fetch: Fetch, metadata: dict[str, Any]) -> S:
        """Make an instance, with no params yet, from what ``_write_data`` wrote."""
        return cls()

    def _read_frames(self, folder: Folder) -> None:
        for child, attribute in self._frames.items():
            setattr(self, attribute, folder.read_frame(child))
        self._frames_folder = str(folder)

    def _extras(self) -> dict[str, Any]:
        return {}

    def _restore_extras(self, extras: dict[str, Any]) -> None:
        pass
