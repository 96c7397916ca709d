"""The one writer and reader, of estimators, models, pipelines and validators."""

import functools
import os
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from pyspark.ml.util import GeneralJavaMLWritable, MLReader, MLWriter
from pyspark.sql import SparkSession

from flintml.errors import InvalidParamError, ModelFileError
from flintml.estimator.metadata import Staging, fetch_header, loading
from flintml.spark.backend import backend_of
from flintml.spark.stock_errors import WrongClassError, as_pyspark_errors
from flintml.spark.storage import atomic
from flintml.spark.storage.folder import Folder


class SavedFolder:
    """A saved folder whose header has been read."""

    def __init__(
        self, spark: SparkSession, source: Folder, staging: Staging, target: Folder | None = None
    ) -> None:
        self.spark = spark
        self.source = source
        self.target = target or source  # what was asked for, of which the source may be the backup
        self._staging = staging
        self.header = fetch_header(source, staging)
        self.fetch = functools.cache(lambda child: source.fetch(child, staging.folder))

    def child(self, name: str) -> "SavedFolder":
        (folder := self._staging.folder / name).mkdir(parents=True, exist_ok=True)
        return SavedFolder(self.spark, self.source.child(name), Staging(folder, ""))

    def wrong_class(self) -> WrongClassError:
        found = self.header.metadata["class"]
        return WrongClassError(
            f"it holds a {found}, says {self.header.file}. Load it with that class."
        )


class ReadWriteMixin:
    """Gives a class pyspark's ``write`` and ``read``, in return for the hooks below."""

    _holds_parts: ClassVar[bool] = False  # whether its folder holds other models' folders

    def write(self) -> MLWriter:
        """A writer, as in ``write().overwrite().save(path)``. A failed save keeps the old files."""
        return Writer(self)

    @classmethod
    def read(cls) -> Any:
        """A reader, whose ``load(path)`` takes what flintml or MLlib saved."""
        return Reader(cls)

    @abstractmethod
    def _plan_save(self, spark: SparkSession, options: dict[str, Any]) -> Callable[[Folder], None]:
        """Refuse what cannot be saved, and return the function that writes a new folder."""

    def _after_save(self, target: Folder) -> None:
        """Called once the target holds this save."""

    @classmethod
    @abstractmethod
    def _load(cls, saved: SavedFolder) -> Any: ...


class Writer(MLWriter):
    """Saves a folder. Whatever fails, a whole model is left at the path."""

    def __init__(self, instance: ReadWriteMixin) -> None:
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
            self._replace(path, self._export)
            return
        write = self._instance._plan_save(self.sparkSession, dict(self.optionMap))
        self._instance._after_save(self._replace(path, write))

    def _replace(self, path: str | os.PathLike, write: Callable[[Folder], None]) -> Folder:
        with as_pyspark_errors(f"Cannot write {path}"):
            target = backend_of(self.sparkSession).folder(os.fspath(path))
            try:
                atomic.save(target, write, self.shouldOverwrite, self._instance._holds_parts)
            except ModelFileError:
                raise
            except OSError as error:
                raise ModelFileError(f"Cannot write {path}: {error}") from error
            return target

    def _export(self, folder: Folder) -> None:
        """Have one of MLlib's exporters write the model."""
        model: Any = self._instance
        writer = model.cpu().write().format(self._format)
        for key, value in self.optionMap.items():
            writer.option(key, value)
        writer.save(str(folder))


class Reader(MLReader):
    """Loads the last whole model at a path. It is an error if a save replaces it meanwhile."""

    def __init__(self, cls: type[ReadWriteMixin]) -> None:
        super().__init__()
        self._cls = cls

    def load(self, path: str | os.PathLike) -> Any:
        path = os.fspath(path)
        spark = self.sparkSession
        as_what = f" as a {self._cls.__name__}"
        with as_pyspark_errors(f"Cannot load {path}{as_what}"), loading(path, as_what) as staging:
            target = backend_of(spark).folder(path)
            saved = SavedFolder(spark, atomic.last_saved(target), staging, target)
            instance = self._cls._load(saved)
            if fetch_header(saved.source, staging) != saved.header:
                raise ValueError("it was replaced while it was being read. Load it again.")
            return instance
