"""A model's folder on the server's file system, through DataFrame readers and writers.

They can neither rename nor make a file of a given name. So a move is a copy, the side file goes
into the metadata, and the metadata is written last, since a folder without it is no model.
"""

import contextlib
import copy
import json
import posixpath
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow.parquet as pq
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, SparkSession, functions
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from flintml.errors import ModelFileError
from flintml.local.files.header import SIDE_FILE, SIDE_KEY
from flintml.local.files.tables import LARGE_ARRAYS
from flintml.spark.connect import tables
from flintml.spark.connect.server import Server
from flintml.spark.connect.stored import FETCH_BYTES
from flintml.spark.folder import SPARK_SCHEMA_KEY, Folder, literal
from flintml.spark.packed import write_stream
from flintml.spark.records import unpack_batches
from flintml.spark.version import checked

_PIECE_BYTES = 8 << 20
_ORDERED = "data"  # the one folder whose rows' order shows, in UMAP's rawData


class ServerFolder(Folder):
    """A relative path starts at the server's working folder."""

    renames_at_once = False
    rewrites_to_move = True

    def __init__(self, spark: SparkSession, path: str) -> None:
        self._spark = spark
        self._name = path
        self._path = path.rstrip("/") or path

    def __str__(self) -> str:
        return self._path

    @property
    def name(self) -> str:
        if re.fullmatch(r"[\w+.-]+:(//[^/]*)?", self._path):  # a file system's root
            return ""
        return posixpath.basename(self._path)

    def beside(self, name: str) -> "ServerFolder":
        if self.name in ("", ".", ".."):
            raise ModelFileError(f"Cannot write {self._name}: name a folder inside it.")
        return self._at(self._path.removesuffix(self.name) + name)

    def child(self, name: str) -> "ServerFolder":
        return self._at(f"{self._path}/{name}")

    def names(self) -> list[str]:
        """Those of the folders in it that hold files, if none holds another folder."""
        return sorted({unquote(file.split("/")[-2]) for file in self._files() or ()})

    def delete_if_empty(self) -> None:
        if self._files() == []:
            self._remove_by_helper()

    def can_copy(self) -> bool:
        """Only a lone model, whose other files than the header are Parquet."""
        if not (header := self.child("metadata")._files()):
            return False
        root = posixpath.dirname(posixpath.dirname(header[0]))
        others = set(self._files() or ()) - {*header, f"{root}/{SIDE_FILE}"}
        pattern = re.escape(root) + r"/[^/]+/[^/]+\.parquet"
        return all(re.fullmatch(pattern, file) for file in others)

    def names_beside(self, pattern: str) -> list[str]:
        return []  # Spark lists no hidden name.

    def exists(self) -> bool:
        return self._files() is not None

    def has(self, child: str) -> bool:
        return bool(self.child(child)._files())

    def mark(self, child: str) -> None:
        self.child(child)._write_line("")

    def delete(self, child: str, whole: bool = False) -> None:
        self.child(child).remove()

    def fetch(self, child: str, into: Path) -> Path:
        source = self.child(child)
        if not (files := source._files()):
            return into / child
        names = [unquote(posixpath.basename(file)) for file in files]
        # Spark's own parts may have any name but this.
        folder = into if names == [child] else into / child
        folder.mkdir(exist_ok=True)
        with self._naming_errors("read"):
            for name in names:
                with (folder / name).open("wb") as file:
                    file.writelines((source if folder == into else source.child(name))._pieces())
        for stale in {file.name for file in (into / child).glob("*")} - set(names):
            (into / child / stale).unlink()
        return into / child

    def write_model(self, folder: Path, frames: dict[str, DataFrame]) -> None:
        if (folder / LARGE_ARRAYS).exists():
            raise ModelFileError(
                f"Cannot write {self._name}: an array of over 1 GiB needs a file of its own, which "
                "Spark Connect cannot make. Pickle the model, and save it from a classic session."
            )
        with self._naming_errors("write"):
            for child in sorted(folder.iterdir()):
                if parts := sorted(child.glob("*.parquet")):
                    self.child(child.name)._write_table(self._frame_of(parts))
            for name, frame in frames.items():
                self.child(name)._write_table(frame)
        self._write_header(folder)

    def read_frame(self, child: str) -> DataFrame:
        with self._naming_errors("read"):
            frame = self._spark.read.parquet(literal(str(self.child(child))))
            _ = frame.schema  # So that it is an error now if there is none.
            return frame

    def move_to(self, target: "ServerFolder") -> None:
        self.copy_to(target)
        self.remove()

    def copy_to(self, target: "ServerFolder") -> None:
        folders = [posixpath.split(posixpath.dirname(file)) for file in self._files() or ()
                   if file.endswith(".parquet")]  # fmt: skip
        root = posixpath.dirname(posixpath.dirname((self.child("metadata")._files() or [""])[0]))
        for child in sorted({unquote(name) for parent, name in folders if parent == root}):
            frame = self.read_frame(child)
            if child == _ORDERED:
                frame = frame.orderBy("_metadata.file_name", "_metadata.row_index")
            with self._naming_errors("write"):
                target.child(child)._write_table(frame)
        with tempfile.TemporaryDirectory(prefix="flintml-") as staging:
            self.fetch(SIDE_FILE, Path(staging))
            target._write_header(self.fetch("metadata", Path(staging)).parent)

    def remove(self) -> None:
        if not self.exists():
            return
        with self._naming_errors("write"):
            if not self._remove_by_helper():  # It can only be emptied.
                nothing = self._spark.range(0).selectExpr("id as part", "'' as value")
                writer = nothing.write.option("partitionOverwriteMode", "static")
                writer.mode("overwrite").partitionBy("part").text(self._path)

    def _remove_by_helper(self) -> bool:
        """From Spark 4.0, the server deletes a folder for MLlib's own overwriting."""
        try:
            from pyspark.ml.connect.readwrite import RemoteMLWriter
        except ImportError:
            return False
        session: Any = type(self._spark)
        if session.getActiveSession() is not self._spark:
            return False
        with contextlib.suppress(PySparkException):
            RemoteMLWriter.handleOverwrite(self._path, True)
        return not self.exists()

    def _at(self, path: str) -> "ServerFolder":
        that = copy.copy(self)
        that._path = path
        return that

    def _scan(self) -> DataFrame:
        reader = self._spark.read.format("binaryFile").option("recursiveFileLookup", "true")
        return reader.load(literal(self._path))

    def _files(self) -> list[str] | None:
        """The URIs of the visible files at any depth, or None if nothing is there. It is no job."""
        with self._naming_errors("read"):
            try:
                return sorted(self._scan().inputFiles())
            except AnalysisException as error:
                if "PATH_NOT_FOUND" in str(error):
                    return None
                raise

    def _pieces(self) -> Iterator[bytes]:
        """Of a file. No message holds more than one."""
        limit = Server(self._spark).result_limit(FETCH_BYTES)
        step = min(_PIECE_BYTES, limit)
        places = f"explode(sequence(0L, length div {step})) as place"
        value = f"substring(content, int(place * {step} + 1), {step}) as value"
        table = self._scan().selectExpr("length", "content", places)
        first, length = 0, 1
        while first * step < length:
            wanted = table.where(functions.col("place").between(first, first + limit // step - 1))
            rows = sorted(wanted.selectExpr("place", "length", value).collect())
            yield from (row.value for row in rows)
            first, length = first + limit // step, rows[0].length if rows else 0

    def _frame_of(self, parts: list[Path]) -> DataFrame:
        """The rows of local Parquet files, in their order."""
        layout, streams = pq.read_schema(parts[0]), []
        declared = (layout.metadata or {}).get(SPARK_SCHEMA_KEY.encode())
        schema = (
            StructType.fromJson(json.loads(declared)) if declared else from_arrow_schema(layout)
        )
        for part in parts:
            with pq.ParquetFile(part) as file:
                for group in map(file.read_row_group, range(file.num_row_groups)):
                    rows = max(1, _PIECE_BYTES * len(group) // (group.nbytes + 1))
                    streams += [(write_stream(batch),) for batch in group.to_batches(rows)]
        table = self._spark.createDataFrame(streams, "value binary").coalesce(1)
        return tables.spaced(table).mapInArrow(checked(unpack_batches(schema.names)), schema)

    def _write_table(self, frame: DataFrame) -> None:
        frame.write.mode("overwrite").parquet(self._path)
        self._require_arrival()

    def _write_header(self, folder: Path) -> None:
        line = max((part.read_text() for part in (folder / "metadata").iterdir()), key=len).strip()
        if (folder / SIDE_FILE).exists():
            with contextlib.suppress(ValueError, TypeError):  # An old model may be damaged.
                side = json.loads((folder / SIDE_FILE).read_text())
                line = json.dumps(json.loads(line) | {SIDE_KEY: side})
        self.child("metadata")._write_line(line)

    def _write_line(self, line: str) -> None:
        with self._naming_errors("write"):
            row = self._spark.range(0, 1, 1, 1).select(functions.lit(line + " "))
            row.write.mode("overwrite").option("compression", "none").text(self._path)
            self._require_arrival()

    def _require_arrival(self) -> None:
        """Spark's commit takes no notice of a task whose files are on another machine's disk."""
        if not self._files():
            raise ModelFileError(
                f"Cannot write {self._name}: the executors' files did not arrive there. Save to a "
                "file system that the server and all executors share."
            )

    @contextlib.contextmanager
    def _naming_errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except PySparkException as error:
            cause = str(error).partition("\n\nJVM stacktrace")[0]
            raise ModelFileError(f"Cannot {verb} {self._name}: {cause}") from error
