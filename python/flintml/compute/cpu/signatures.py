"""The argument types that a kernel's annotations declare, and whether a call has them."""

import dataclasses
import itertools
import types
import typing
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from flintml.compute.array_types import ArrayType

# For each type of scalar that a kernel can declare, the classes that are converted to it.
SCALARS: dict[type, tuple[type, ...]] = {
    int: (int, np.signedinteger, np.uint8, np.uint16, np.uint32),
    float: (float, int, np.signedinteger),
    bool: (bool, np.bool_),
    np.uint64: (np.uint64,),
    np.float32: (np.float32,),
    types.NoneType: (types.NoneType,),
}


@dataclasses.dataclass(frozen=True)
class TupleType:
    """A tuple's items, and its class, which may be a ``NamedTuple``."""

    items: tuple["ValueType", ...]
    cls: type = tuple


ValueType: TypeAlias = ArrayType | TupleType | type


class TypeMismatchError(TypeError):
    """A value is not of the type that was declared for it."""


def declared_signatures(function: Callable[..., Any]) -> list[TupleType]:
    """Return every combination of the types that a function's parameters are annotated with."""
    hints = typing.get_type_hints(function, include_extras=True)
    return _tuples((hint for name, hint in hints.items() if name != "return"), tuple, {})


def _tuples(hints: Iterable[Any], cls: type, flags: dict[str, bool]) -> list[TupleType]:
    choices = (_alternatives(hint, flags) for hint in hints)
    return [TupleType(items, cls) for items in itertools.product(*choices)]


def _alternatives(hint: Any, flags: dict[str, bool]) -> list[Any]:
    """The types that an annotation allows. One that says too little, like ``Any``, allows none."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        flags = flags | {note: True for note in arguments if isinstance(note, str)}
        if isinstance(arguments[1], ArrayType):
            return [dataclasses.replace(arguments[1], **typing.cast(Any, flags))]
        return _alternatives(arguments[0], flags)
    if origin in (typing.Union, types.UnionType):
        return [kind for argument in arguments for kind in _alternatives(argument, flags)]
    if origin is tuple:
        return _tuples(arguments, tuple, flags)
    if hasattr(hint, "_fields"):
        return _tuples(typing.get_type_hints(hint, include_extras=True).values(), hint, flags)
    return [hint] if hint in SCALARS else []


def conform(value: Any, kind: ValueType) -> Any:
    """Return a value as compiled code sees it: scalars converted, and inputs read-only."""
    if isinstance(kind, ArrayType):
        if (
            isinstance(value, np.ndarray)
            and (value.ndim, value.dtype) == (kind.ndim, kind.dtype)
            and (kind.strided or value.flags.c_contiguous)
            and (value.flags.writeable or not kind.written)
        ):
            view = value.view(np.ndarray)
            view.setflags(write=kind.written)
            return view
    elif isinstance(kind, TupleType):
        if isinstance(value, kind.cls) and len(typing.cast(tuple, value)) == len(kind.items):
            items = map(conform, typing.cast(tuple, value), kind.items)
            return tuple(items) if kind.cls is tuple else kind.cls(*items)
    elif isinstance(value, SCALARS[kind]):
        return None if value is None else kind(value)
    raise TypeMismatchError


def match(signatures: list[TupleType], arguments: tuple) -> tuple[TupleType, tuple] | None:
    """Return the first signature that the arguments have, and the arguments conformed to it."""
    for signature in signatures:
        try:
            return signature, conform(arguments, signature)
        except TypeMismatchError:
            continue
    return None


def describe(value: Any) -> str:
    """Put a value's type into words, for an error message."""
    if isinstance(value, np.ndarray):
        layout = "" if value.flags.c_contiguous else "strided "
        access = "" if value.flags.writeable else "read-only "
        return f"{access}{layout}{value.dtype}[{value.ndim}D]"
    if isinstance(value, tuple):
        return f"({', '.join(map(describe, value))})"
    return type(value).__name__
