"""Moves folders between the driver's disk and any file system that Spark reaches."""

import contextlib
import re
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from flintml.errors import ModelFileError


class RemoteFolder:
    """A path as Hadoop reads it. A relative one starts at the driver's working folder."""

    def __init__(self, spark: SparkSession, path: str) -> None:
        assert spark._jvm is not None
        self._spark = spark
        self._name = path
        self._Path = spark._jvm.org.apache.hadoop.fs.Path
        with self._naming_errors("open"):
            settings = spark._jsparkSession.sessionState().newHadoopConf()
            self._fs = self._Path(path).getFileSystem(settings)
            self._path = self._fs.makeQualified(self._Path(path))

    def __str__(self) -> str:
        return self._path.toString()

    def create(self) -> None:
        with self._naming_errors("create"):
            if not self._fs.mkdirs(self._path):
                raise ModelFileError(f"Cannot create {self._name}.")

    def newest_first(self) -> list[str]:
        """The names of what is in it."""
        with self._naming_errors("read"):
            children = self._fs.listStatus(self._path) if self._fs.exists(self._path) else []
            dated = [(child.getModificationTime(), child.getPath().getName()) for child in children]
        return [name for _, name in sorted(dated, reverse=True)]

    def read(self, child: str) -> bytes:
        with tempfile.TemporaryDirectory(prefix="flintml-") as staging:
            self.download(child, Path(staging))
            return Path(staging, child).read_bytes()

    def write(self, child: str, data: bytes) -> None:
        with tempfile.NamedTemporaryFile(prefix="flintml-") as file, self._naming_errors("write"):
            Path(file.name).write_bytes(data)
            self._fs.copyFromLocalFile(self._local(Path(file.name)), self._Path(self._path, child))

    def delete(self, child: str) -> None:
        with self._naming_errors("delete in"):
            self._fs.delete(self._Path(self._path, child), False)

    def delete_if_empty(self) -> None:
        with contextlib.suppress(Py4JJavaError):  # Hadoop refuses one that is not.
            self._fs.delete(self._path, False)

    def exists(self) -> bool:
        with self._naming_errors("read"):
            return self._fs.exists(self._path)

    def download(self, child: str, into: Path) -> None:
        """Copy one file or folder from inside this one, if it is there."""
        source = self._Path(self._path, child)
        with self._naming_errors("read"):
            if self._fs.exists(source):
                self._fs.copyToLocalFile(False, source, self._local(into / child), True)

    def write_frame(self, child: str, frame: DataFrame) -> None:
        """Have the executors write Parquet, and see that the driver finds it."""
        frame.write.parquet(f"{self}/{child}")
        written = self._fs.listStatus(self._Path(self._path, child))
        if not any(file.getPath().getName().endswith(".parquet") for file in written):
            raise ModelFileError(
                f"The executors' files are missing from {self._path.getParent()}. Save to a file "
                "system that the driver and all executors share."
            )

    def read_frame(self, child: str) -> DataFrame:
        literal = re.sub(r"[][{}*?\\]", r"\\\g<0>", f"{self}/{child}")  # Spark reads a pattern.
        with self._naming_errors("read"):
            return self._spark.read.parquet(literal)

    def replace_with(
        self, folder: Path, complete: Callable[["RemoteFolder"], None] = lambda _: None
    ) -> None:
        """Write beside what is there, then swap, so that a failure leaves the old folder whole.

        ``complete`` adds to the new folder before the swap.
        """
        with self._naming_errors("write"):
            if self._path.isRoot():
                raise ModelFileError(f"Cannot write {self._name}: name a folder inside it.")
            stem = f".flintml-{uuid.uuid4().hex}"
            new, old = (self._Path(self._path.getParent(), stem + end) for end in (".new", ".old"))
            try:
                self._fs.copyFromLocalFile(self._local(folder), new)
                complete(RemoteFolder(self._spark, new.toString()))
                if self._fs.exists(self._path):
                    self._rename(self._path, old)
                self._rename(new, self._path)
            except BaseException:
                if self._fs.exists(old) and not self._fs.exists(self._path):
                    self._rename(old, self._path)
                self._fs.delete(new, True)
                raise
            self._fs.delete(old, True)

    def _rename(self, source: object, target: object) -> None:
        if not self._fs.rename(source, target):
            raise ModelFileError(f"Cannot write {self._name}: {source} could not become {target}.")

    def _local(self, path: Path) -> object:
        return self._Path("file", None, str(path))

    @contextlib.contextmanager
    def _naming_errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (Py4JJavaError, PySparkException) as error:
            cause = getattr(error, "java_exception", error)
            raise ModelFileError(f"Cannot {verb} {self._name}: {cause}") from error
