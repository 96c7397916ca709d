"""A saved model's two small files. Reading them from a local path needs no pyspark."""

import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from flintml.errors import ModelFileError
from flintml.spark import swap

if TYPE_CHECKING:
    from flintml.spark.filesystem import RemoteFolder

# Version 2 adds arrays too large for one value. Any other model is still saved as version 1.
FORMAT_VERSION = 2
SIDE_FILE = "flintml.json"

_STOCK_KEYS: dict[str, type] = {
    "class": str,
    "uid": str,
    "sparkVersion": str,
    "paramMap": dict,
    "defaultParamMap": dict,
}
_SIDE_KEYS: dict[str, type] = {"flintmlVersion": str, "paramMap": dict}
_FAULTS = ValueError, TypeError, LookupError, AttributeError, AssertionError, ArithmeticError


class BadFileError(ValueError):
    """Its message names the file."""


@dataclass(frozen=True)
class Header:
    file: Path
    metadata: dict[str, Any]
    side_file: Path
    side: dict[str, Any]  # empty if MLlib saved the model


def read_metadata(path: str | os.PathLike) -> dict[str, Any]:
    path = os.fspath(path)
    with loading(path, "") as staging:
        if (folder := _without_spark(path)) is not None:
            header = read_header(swap.last_saved_locally(folder))
        else:
            from pyspark.sql import SparkSession

            from flintml.spark.filesystem import RemoteFolder

            source = swap.last_saved(RemoteFolder(SparkSession.builder.getOrCreate(), path))
            header = fetch_header(source, staging)
    metadata, side = header.metadata, header.side
    return {
        "class": metadata["class"],
        "uid": metadata["uid"],
        "params": metadata["defaultParamMap"] | metadata["paramMap"] | side.get("paramMap", {}),
        "timestamp": metadata.get("timestamp"),
        "sparkVersion": metadata["sparkVersion"],
        "flintmlVersion": side.get("flintmlVersion"),
        "formatVersion": side.get("formatVersion"),
    }


def _without_spark(path: str) -> Path | None:
    """Where a session runs, a bare path is on its default file system, as it is for ``load``."""
    if path.startswith("file:"):  # Hadoop takes the rest as it is, with no escapes.
        host = urlsplit(path).netloc
        return Path(path.removeprefix("file:").removeprefix(f"//{host}"))
    session = getattr(sys.modules.get("pyspark.sql"), "SparkSession", None)
    running = session is not None and session._instantiatedSession is not None
    return None if running or ":/" in path else Path(path).absolute()


@dataclass
class Staging:
    """Where files of other file systems are copied to. Errors name them as the user knows them."""

    folder: Path
    stands_for: str


@contextlib.contextmanager
def loading(path: str, as_what: str) -> Iterator[Staging]:
    with tempfile.TemporaryDirectory(prefix="flintml-") as folder:
        staging = Staging(Path(folder), path)
        try:
            yield staging
        except ModelFileError:
            raise
        except (*_FAULTS, OSError) as error:
            cause = _cause(error).replace(folder, staging.stands_for)
            raise ModelFileError(f"Cannot load {path}{as_what}: {cause}") from error


@contextlib.contextmanager
def blaming(path: Path, also: type[Exception] = ValueError) -> Iterator[None]:
    """Whatever goes wrong inside is the fault of this file, or of those in this folder."""
    try:
        yield
    except (BadFileError, ModelFileError, MemoryError):
        raise
    except (*_FAULTS, OSError, also) as error:
        names = [part.name for part in parts(path)] if path.is_dir() else []
        where = f", in {' or '.join(names[:3])}{' or another' * (len(names) > 3)}" if names else ""
        raise BadFileError(f"{path} is damaged ({_cause(error).rstrip('.')}{where}).") from error


def _cause(error: Exception) -> str:
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)


def fetch_header(source: "RemoteFolder", staging: Staging) -> Header:
    staging.stands_for = str(source)
    source.fetch(SIDE_FILE, staging.folder)
    return read_header(source.fetch("metadata", staging.folder).parent)


def read_header(folder: Path) -> Header:
    side, side_file = {}, folder / SIDE_FILE
    if side_file.exists():  # First, since a newer format may differ in everything else.
        side = _read_json(side_file, {"formatVersion": int})
        if side["formatVersion"] > FORMAT_VERSION:
            raise BadFileError(
                f"{side_file} has format version {side['formatVersion']}, from flintml "
                f"{side.get('flintmlVersion')}. This one reads up to {FORMAT_VERSION}. "
                "Upgrade flintml."
            )
        with blaming(side_file):
            _require_keys(side, _SIDE_KEYS)
    # Spark may write empty parts beside the one line.
    found = sorted((folder / "metadata").glob("part-*"), key=lambda part: part.stat().st_size)
    if not found:
        raise BadFileError(f"{folder / 'metadata' / 'part-00000'} is missing. No model is there.")
    metadata = _read_json(found[-1], _STOCK_KEYS)
    if not side and metadata["class"].startswith("flintml."):
        raise BadFileError(f"{side_file} is missing, and some of the params with it.")
    return Header(found[-1], metadata, side_file, side)


def parts(folder: Path) -> list[Path]:
    """The files that Spark would read."""
    found = sorted(file for file in folder.glob("*") if not file.name.startswith(swap.HIDDEN))
    if not found:
        raise BadFileError(f"{folder} is missing or empty.")
    return found


def _read_json(file: Path, keys: dict[str, type]) -> dict[str, Any]:
    with blaming(file, RecursionError):
        found = json.loads(file.read_bytes())
        _require_keys(found, keys)
        return found


def _require_keys(found: Any, keys: dict[str, type]) -> None:
    for key, kind in keys.items():
        if not (isinstance(found, dict) and isinstance(found.get(key), kind)):
            raise ValueError(f"it has no {key!r} of type {kind.__name__}")
