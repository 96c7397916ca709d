"""Finds a class's subclasses."""

from typing import Any


def all_subclasses(cls: type) -> list[Any]:
    """Every subclass that has been defined so far, at any depth, once each."""
    found: list[type] = cls.__subclasses__()
    for child in found:
        found.extend(child.__subclasses__())
    return list(dict.fromkeys(found))
