"""A saved model's two small files. Reading them from a local path needs no pyspark."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flintml.errors import ModelFileError
from flintml.formats.metadata import (
    FAULTS,
    SIDE_FILE,
    Header,
    cause_of,
    last_saved_locally,
    local_folder,
    read_header,
)
from flintml.spark.storage import atomic

if TYPE_CHECKING:
    from flintml.spark.storage.folder import Folder


def read_metadata(path: str | os.PathLike) -> dict[str, Any]:
    """Read a saved folder's header, for ``flintml.read_metadata``."""
    path = os.fspath(path)
    with loading(path, "") as staging:
        if (folder := _without_spark(path)) is not None:
            header = read_header(last_saved_locally(folder))
        else:
            from pyspark.sql import SparkSession

            from flintml.spark.backend import backend_of

            spark = SparkSession.active() if _session_runs() else SparkSession.builder.getOrCreate()
            source = atomic.last_saved(backend_of(spark).folder(path))
            header = fetch_header(source, staging)
    metadata, side = header.metadata, header.side
    return {
        "class": metadata["class"],
        "uid": metadata["uid"],
        "params": header.params,
        "timestamp": metadata.get("timestamp"),
        "sparkVersion": metadata["sparkVersion"],
        "flintmlVersion": side.get("flintmlVersion"),
        "formatVersion": side.get("formatVersion"),
    }


def _without_spark(path: str) -> Path | None:
    """The local folder of a path, or None if Spark must read it.

    Where a session runs, a bare path is on its default file system, as it is for ``load``.
    """
    return None if _session_runs() and not path.startswith("file:") else local_folder(path)


def _session_runs() -> bool:
    holders = {
        "pyspark.sql": "_instantiatedSession",
        "pyspark.sql.connect.session": "_default_session",
    }
    classes = (getattr(sys.modules.get(module), "SparkSession", None) for module in holders)
    return any(
        getattr(cls, name, None) for cls, name in zip(classes, holders.values(), strict=True)
    )


@dataclass
class Staging:
    """A local folder for copies of remote files. Errors name them as the user knows them."""

    folder: Path
    stands_for: str


@contextlib.contextmanager
def loading(path: str, as_what: str) -> Iterator[Staging]:
    """A staging folder for one load, inside which faults become a ``ModelFileError``."""
    with tempfile.TemporaryDirectory(prefix="flintml-") as folder:
        staging = Staging(Path(folder), path)
        try:
            yield staging
        except ModelFileError:
            raise
        except (*FAULTS, OSError) as error:
            cause = cause_of(error).replace(folder, staging.stands_for)
            raise ModelFileError(f"Cannot load {path}{as_what}: {cause}") from error


def fetch_header(source: "Folder", staging: Staging) -> Header:
    staging.stands_for = str(source)
    source.fetch(SIDE_FILE, staging.folder)
    metadata = source.fetch("metadata", staging.folder)
    if not any(metadata.glob("part-*")):
        raise FileNotFoundError(f"{metadata / 'part-00000'} is missing. No model is there.")
    return read_header(metadata.parent)
