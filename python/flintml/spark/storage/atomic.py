"""Replaces a folder so that a complete one can be read, at whichever step the driver dies.

    1. The new folder is written beside the target.
    2. The target is renamed to the backup.
    3. The new folder is renamed to the target.
    4. The backup is deleted.

Between 2 and 3, readers take the backup. They change nothing, since the writer may still be alive.
An object store renames file by file, and one that stopped halfway would leave neither folder whole.
So there, and under Spark Connect, which cannot rename at all, 2 is a copy, and from its end until
the end of 3 the backup holds a mark. Steps 2 to 4 exclude other saves to the same path.
"""

from __future__ import annotations

import contextlib
import time
import uuid
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from flintml.errors import ModelFileError, warn
from flintml.formats.metadata import MARK, hidden_name, warn_of_backup, was_interrupted
from flintml.spark.storage.lease import exclusive

if TYPE_CHECKING:  # Local metadata is read without pyspark.
    from flintml.spark.storage.folder import Folder

_NEW = r"\.flintml-\d+-[0-9a-f]{32}\.new"
_ABANDONED_SECONDS = 7 * 24 * 3600


def save(target: Folder, write: Callable[[Folder], None], overwrite: bool, nested: bool) -> None:
    """Have ``write`` make the target. It is ``nested`` if it holds other models' folders."""

    def require_room() -> None:
        if not overwrite and _is_taken(target):
            raise FileExistsError(
                f"{target} already exists. To replace it, use write().overwrite().save(path)."
            )

    require_room()
    if target.rewrites_to_move:
        with exclusive(target):
            require_room()
            if not _is_taken(target):
                _create(target, write)
            elif nested or not target.can_copy():
                _rewrite(target, write, nested)
            else:
                with _written_beside(target, write) as new:
                    _swap(new, target)
    else:
        with _written_beside(target, write) as new, exclusive(target):
            require_room()
            _swap(new, target)
    with contextlib.suppress(Exception):  # The model is saved, and these may be another user's.
        for name in target.names_beside(_NEW):
            if int(name.split("-")[1]) < time.time() - _ABANDONED_SECONDS:
                target.beside(name).remove()


@contextlib.contextmanager
def _written_beside(target: Folder, write: Callable[[Folder], None]) -> Iterator[Folder]:
    new = target.beside(f".flintml-{int(time.time())}-{uuid.uuid4().hex}.new")
    with _removed_on_failure(new):
        write(new)
        yield new


@contextlib.contextmanager
def _removed_on_failure(folder: Folder) -> Iterator[None]:
    try:
        yield
    except BaseException:
        with contextlib.suppress(ModelFileError):
            folder.remove()
        raise


def _create(target: Folder, write: Callable[[Folder], None]) -> None:
    with _removed_on_failure(target):
        write(target)


def _rewrite(target: Folder, write: Callable[[Folder], None], nested: bool) -> None:
    """Replace a folder that cannot be moved or copied. Here the backup holds the new model."""
    backup = _backup_of(target)
    if not (interrupted := _interrupted(target, backup)):
        backup.remove()
        _create(backup, write)
    _mark(backup)
    try:
        target.remove()
        # A lone model's frames may have been read from the target.
        _create(target, write if nested or interrupted else backup.copy_to)
        backup.delete(MARK, whole=True)
    except Exception as error:
        raise ModelFileError(
            f"Cannot replace {target}. Until a save succeeds, flintml loads the "
            f"{'last whole' if interrupted else 'new'} model in its place, from {backup}. {error}"
        ) from error
    _discard(backup, spare=backup)


def _swap(new: Folder, target: Folder) -> None:
    backup = _backup_of(target)
    interrupted = _interrupted(target, backup)
    if not interrupted:
        backup.remove()
    restorable = not interrupted and target.exists()
    try:
        if restorable:
            _set_aside(target, backup)
        if not target.renames_at_once and (restorable or interrupted):
            _mark(backup)
            target.remove()
        elif interrupted:
            target.remove()
        new.move_to(target)
        backup.delete(MARK, whole=True)
    except BaseException:
        # If this fails too, readers still find the backup.
        with contextlib.suppress(ModelFileError):
            if not restorable:
                target.remove()
            elif backup.has(MARK) or not target.exists():
                target.remove()
                _set_aside(backup, target)
                target.delete(MARK, whole=True)
                backup.delete(MARK, whole=True)
            if restorable:
                backup.remove()
        raise
    _discard(backup, spare=new)


def _mark(backup: Folder) -> None:
    if not backup.has(MARK):  # Writing it again would delete it for a moment.
        backup.mark(MARK)


def _set_aside(source: Folder, target: Folder) -> None:
    (source.move_to if source.renames_at_once else source.copy_to)(target)


def _discard(backup: Folder, spare: Folder) -> None:
    """Delete the backup in such a way that no half of a model is ever read."""
    try:
        if not backup.exists():
            return
        if backup.renames_at_once:  # It may be a link, whose target must stay whole.
            backup.move_to(spare)
            spare.remove()
        else:
            backup.delete("metadata", whole=True)
            backup.remove()
    except ModelFileError as error:
        warn(f"The model is saved, but its backup is left in {backup}. {error}")


def last_saved(target: Folder) -> Folder:
    """The target, or its backup if the last save did not end."""
    if target.name and _interrupted(target, backup := _backup_of(target)):
        warn_of_backup(target, backup)
        return backup
    if not target.exists():
        raise FileNotFoundError(f"Path does not exist: {target}")  # Scripts look for Spark's words.
    return target


def _backup_of(target: Folder) -> Folder:
    return target.beside(hidden_name(target.name, "old"))


def _is_taken(target: Folder) -> bool:
    return target.exists() or _interrupted(target, _backup_of(target))


def _interrupted(target: Folder, backup: Folder) -> bool:
    return backup.exists() and was_interrupted(target.exists, backup.has)
