"""Makes a save's changes to its file system fail, from a chosen one."""

import contextlib

import pytest

from flintml.errors import ModelFileError
from flintml.spark.backend import backend_of

# For each kind of folder, the methods that change something, and the path that they change.
CHANGES = {
    "HadoopFolder": {
        "write_model": lambda folder, _: folder,
        "write": lambda folder, child, _: f"{folder}/{child}",
        "delete": lambda folder, child, whole=False: f"{folder}/{child}",
        "remove": lambda folder: folder,
        "_rename": lambda _, source, target: target.toString(),
        "_copy": lambda _, source, target: target.toString(),
    },
    "ConnectFolder": {
        "_write_table": lambda folder, _: folder,
        "_write_line": lambda folder, _: folder,
        "remove": lambda folder: folder,
    },
}


@contextlib.contextmanager
def failing_from(spark, step, for_good=False):
    """Yields the paths that a change has been tried on. With a step of None, none fails."""
    kind, changes = type(backend_of(spark).folder("model")), []

    def counted(method, path_of):
        def change(*arguments, **options):
            changes.append(path := str(path_of(*arguments, **options)))
            if step is not None and (len(changes) - 1 == step or (for_good and changes[step:])):
                raise ModelFileError(f"Cannot write {path}: the store is down")
            return method(*arguments, **options)

        return change

    with pytest.MonkeyPatch.context() as patch:
        for name, path_of in CHANGES[kind.__name__].items():
            patch.setattr(kind, name, counted(getattr(kind, name), path_of))
        yield changes
