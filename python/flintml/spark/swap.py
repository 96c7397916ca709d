"""Replaces a folder so that a complete one can be read, at whichever step the driver dies.

    1. The new folder is written beside the target.
    2. The target is renamed to the backup.
    3. The new folder is renamed to the target.
    4. The backup is deleted.

Between 2 and 3, readers take the backup. They change nothing, since the writer may still be alive.
An object store renames file by file, and one that stopped halfway would leave neither folder whole.
So there, and under Spark Connect, which cannot rename at all, 2 is a copy, and from its end until
the end of 3 the backup holds a mark.
"""

from __future__ import annotations

import contextlib
import time
import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING

from flintml.errors import ModelFileError, warn
from flintml.local.files.header import BACKUP, warn_of_backup

if TYPE_CHECKING:  # Local metadata is read without pyspark.
    from flintml.spark.folder import Folder

_MARK = "_being_replaced"
_NEW = r"\.flintml-\d+-[0-9a-f]{32}\.new"
_ABANDONED_SECONDS = 7 * 24 * 3600


def replace(target: Folder, write: Callable[[Folder], None]) -> None:
    backup = target.beside(BACKUP.format(target.name))
    if target.rewrites_to_move and not is_taken(target):
        _create(target, write)
        return
    new = target.beside(f".flintml-{int(time.time())}-{uuid.uuid4().hex}.new")
    try:
        write(new)
        _swap(new, target, backup)
    except BaseException:
        with contextlib.suppress(ModelFileError):
            new.remove()
        raise
    try:
        _discard(backup, spare=new)
    except ModelFileError as error:
        warn(f"The model is saved, but the one before it is left in {backup}. {error}")
    with contextlib.suppress(ModelFileError):  # They may be another user's.
        for name in target.names_beside(_NEW):
            if int(name.split("-")[1]) < time.time() - _ABANDONED_SECONDS:
                target.beside(name).remove()


def rewrite(target: Folder, write: Callable[[Folder], None]) -> None:
    """For a folder that cannot be moved or copied. It goes only once its successor is whole."""
    if not is_taken(target):
        _create(target, write)
        return
    # Not under a name that ``replace`` sweeps away, since it may be left as the only copy.
    new = target.beside(f"{target.name}.new-{uuid.uuid4().hex[:8]}")
    _create(new, write)
    try:
        target.remove()
        _create(target, write)
    except Exception as error:
        raise ModelFileError(
            f"Cannot replace {target}. The new model is in {new}. {error}"
        ) from error
    new.remove()


def _create(target: Folder, write: Callable[[Folder], None]) -> None:
    try:
        write(target)
    except BaseException:
        with contextlib.suppress(ModelFileError):
            target.remove()
        raise


def _swap(new: Folder, target: Folder, backup: Folder) -> None:
    restorable = False
    if _interrupted(target, backup):
        target.remove()
    else:
        backup.remove()
        restorable = target.exists()
    try:
        if restorable:
            _set_aside(target, backup)
        if not target.renames_at_once and backup.has("metadata"):
            backup.mark(_MARK)
        if restorable:
            target.remove()
        new.move_to(target)
        backup.delete(_MARK, whole=True)
    except BaseException:
        # If this fails too, readers still find the backup.
        with contextlib.suppress(ModelFileError):
            if restorable and (backup.has(_MARK) or not target.exists()):
                target.remove()
                _set_aside(backup, target)
                target.delete(_MARK, whole=True)
                backup.delete(_MARK, whole=True)
            if restorable:
                backup.remove()
        raise


def _set_aside(source: Folder, target: Folder) -> None:
    (source.move_to if source.renames_at_once else source.copy_to)(target)


def _discard(backup: Folder, spare: Folder) -> None:
    """In such a way that no half of a model is ever read."""
    if not backup.exists():
        return
    if backup.renames_at_once:  # It may be a link, whose target must stay whole.
        backup.move_to(spare)
        spare.remove()
    else:
        backup.delete("metadata", whole=True)
        backup.remove()


def is_taken(target: Folder) -> bool:
    return target.exists() or _interrupted(target, target.beside(BACKUP.format(target.name)))


def last_saved(target: Folder) -> Folder:
    """The target, or its backup if the last save did not end."""
    if target.name and _interrupted(target, backup := target.beside(BACKUP.format(target.name))):
        warn_of_backup(target, backup)
        return backup
    if not target.exists():
        raise FileNotFoundError(f"{target} does not exist.")
    return target


def _interrupted(target: Folder, backup: Folder) -> bool:
    return backup.has("metadata") and (backup.has(_MARK) or not target.exists())
