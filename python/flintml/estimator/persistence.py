"""Saving and loading, in MLlib's folder layout plus a side file for what MLlib lacks."""

import contextlib
import functools
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from pyspark.ml.util import GeneralJavaMLWritable, MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import SparkSession
from pyspark.sql.types import StructType

from flintml import __version__
from flintml.errors import InvalidParamError, ModelFileError
from flintml.estimator import formats
from flintml.estimator.metadata import Staging, fetch_header, loading
from flintml.estimator.params import FlintParams
from flintml.formats.metadata import SIDE_FILE, BadFileError, Header, file_errors, missing_side
from flintml.formats.parquet import LARGE_ARRAYS
from flintml.spark.backend import backend_of
from flintml.spark.stock_errors import WrongClassError, as_pyspark_errors
from flintml.spark.storage import atomic
from flintml.spark.storage.folder import Folder

S = TypeVar("S", bound="PersistenceMixin")

# Spark 3.5 refuses a file that names one of these params of 4.x, which change no prediction.
_NEWER_PARAMS = ("intermediateStorageLevel", "pruneTree")


class PersistenceMixin(FlintParams, MLReadable, MLWritable):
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
        formats.write_metadata(folder / "metadata", metadata)
        (folder / SIDE_FILE).write_text(json.dumps(side, indent=1))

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
        """What goes into our side file, or into MLlib's file. An infinite bound goes into both."""
        chosen = {}
        for param, value in params.items():
            only_ours = self._is_ours(param.name) or param.name in _NEWER_PARAMS
            for_mllib = formats.finite(value)
            if ours and (only_ours or for_mllib is not value):
                chosen[param.name] = value
            elif not (ours or only_ours):
                chosen[param.name] = for_mllib
        return {name: formats.param_to_json(value) for name, value in chosen.items()}

    def _write_data(self, folder: Path, spark_version: str) -> None:
        if self._data_schema is not None:
            formats.write_table(folder / "data", self._data_schema, self._data_rows())

    @classmethod
    def _read_data(cls: type[S], fetch: Callable[[str], Path], metadata: dict[str, Any]) -> S:
        """``fetch`` gives one of the saved folders on the local disk, only to be read."""
        return cls()

    def _read_frames(self, folder: Folder) -> None:
        for child, attribute in self._frames.items():
            setattr(self, attribute, folder.read_frame(child))
        self._frames_folder = str(folder)

    def _data_rows(self) -> list[tuple]:
        return []

    def _extras(self) -> dict[str, Any]:
        return {}

    def _restore_extras(self, extras: dict[str, Any]) -> None:
        pass


def save_folder(
    writer: MLWriter, path: str | os.PathLike, write: Callable[[Folder], None], nested: bool = False
) -> Folder:
    """Have ``write`` make the folder at ``path``. Whatever fails, a whole model is left there."""
    with as_pyspark_errors(f"Cannot write {path}"):
        target = backend_of(writer.sparkSession).folder(os.fspath(path))
        try:
            atomic.save(target, write, writer.shouldOverwrite, nested)
        except ModelFileError:
            raise
        except OSError as error:
            raise ModelFileError(f"Cannot write {path}: {error}") from error
        return target


class Opened:
    """A saved folder whose header has been read."""

    def __init__(self, spark: SparkSession, source: Folder, staging: Staging) -> None:
        self.spark, self.source, self._staging = spark, source, staging
        self.header = fetch_header(source, staging)
        self.fetch = functools.cache(lambda child: source.fetch(child, staging.folder))

    def child(self, name: str) -> "Opened":
        (folder := self._staging.folder / name).mkdir(parents=True, exist_ok=True)
        return Opened(self.spark, self.source.child(name), Staging(folder, ""))


@contextlib.contextmanager
def opening(reader: MLReader, path: str | os.PathLike, cls: type) -> Iterator[Opened]:
    """The last whole model at ``path``. It is an error if a save replaces it meanwhile."""
    spark, path, as_what = reader.sparkSession, os.fspath(path), f" as a {cls.__name__}"
    with as_pyspark_errors(f"Cannot load {path}{as_what}"), loading(path, as_what) as staging:
        saved = Opened(spark, atomic.last_saved(backend_of(spark).folder(path)), staging)
        yield saved
        if fetch_header(saved.source, staging) != saved.header:
            raise ValueError("it was replaced while it was being read. Load it again.")


class _Writer(MLWriter):
    def __init__(self, instance: PersistenceMixin) -> None:
        super().__init__()
        self._instance = instance
        self._format = "internal"

    def format(self, source: str) -> MLWriter:
        stock = getattr(self._instance, "_stock_class", object)
        if source != "internal" and not issubclass(stock, GeneralJavaMLWritable):
            raise InvalidParamError(
                f"{type(self._instance).__name__} cannot be written as {source!r}. As in MLlib, "
                "only linear regression and KMeans models can. Leave the format unset."
            )
        self._format = source
        return self

    def save(self, path: str | os.PathLike) -> None:
        if self._format != "internal":
            save_folder(self, path, self._export)
            return
        if self.optionMap:
            raise InvalidParamError(f"Saving takes no options, but got {list(self.optionMap)}.")
        instance, version = self._instance, self.sparkSession.version
        target = save_folder(self, path, lambda new: instance._write_into(new, version))
        if instance._frames_folder == str(target):  # The files that it read are gone.
            instance._read_frames(target)

    def _export(self, folder: Folder) -> None:
        """Have one of MLlib's exporters write the model."""
        model: Any = self._instance
        writer = model.cpu().write().format(self._format)
        for key, value in self.optionMap.items():
            writer.option(key, value)
        writer.save(str(folder))


class _Reader(MLReader[S]):
    def __init__(self, cls: type[S]) -> None:
        super().__init__()
        self._cls = cls

    def load(self, path: str | os.PathLike) -> S:
        backend = backend_of(self.sparkSession)
        with opening(self, path, self._cls) as saved:
            instance = self._read(saved.header, saved.fetch)
            if instance._frames:
                instance._read_frames(saved.source)
                # Saving to this path deletes its backup too.
                instance._frames_folder = str(backend.folder(os.fspath(path)))
            return instance

    def _read(self, header: Header, fetch: Callable[[str], Path]) -> S:
        cls, metadata, side = self._cls, header.metadata, header.side
        if metadata["class"] not in (cls._stock_name(), cls._own_name()):
            raise WrongClassError(
                f"it holds a {metadata['class']}, says {header.file}. Load it with that class."
            )
        if not side and metadata["class"] != cls._stock_name():
            raise missing_side(header.side_file)
        with file_errors(header.file):  # The data's own faults are named where it is read.
            instance = cls._read_data(fetch, metadata)._resetUid(metadata["uid"])

        def values(file: Path, saved: dict[str, Any]) -> dict[str, Any]:
            if unknown := [n for n in saved if not instance.hasParam(n) and n not in _NEWER_PARAMS]:
                raise BadFileError(
                    f"{file} has the unknown param {unknown[0]!r}. If a newer Spark or flintml "
                    "saved it, upgrade."
                )
            known = filter(instance.hasParam, saved)
            return {name: formats.param_from_json(saved[name]) for name in known}

        with file_errors(header.file):
            if unset := [name for name, value in metadata["paramMap"].items() if value is None]:
                raise ValueError(f"{unset[0]} is null")  # It would silently get its default.
            instance._setDefault(**values(header.file, metadata["defaultParamMap"]))
            instance._set(**values(header.file, metadata["paramMap"]))
        if side:
            with file_errors(header.side_file):
                instance._set(**values(header.side_file, side["paramMap"]))
                instance._restore_extras(side)
        return instance
