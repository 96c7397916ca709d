"""Completes the API reference with what only the imported classes can tell.

The public modules re-export all of pyspark's names, and the classes get their params and many
members from pyspark at run time. Reading the source shows neither.
"""

import html
import importlib
import inspect
import re
from pathlib import Path
from typing import Any

import griffe
from pyspark.ml import Model
from pyspark.ml.param import Param, Params

API_PAGES = Path(__file__).parent / "reference/api"
ROUTINE_OVERRIDES = ("copy", "read", "write")  # They are used just as pyspark's are.
PARAM_NOTE = (
    "Params that come from MLlib keep pyspark's descriptions. "
    "A few [have no effect](../compatibility.md#params-with-no-effect) in flintml."
)


class PublicApi(griffe.Extension):
    """Shows only flintml's own names in each module, and adds each class's params."""

    def on_package(self, *, pkg: griffe.Module, **kwargs: Any) -> None:
        pages = "".join(page.read_text() for page in API_PAGES.glob("*.md"))
        for path in re.findall(r"^::: flintml\.([a-z_.]+)$", pages, re.MULTILINE):
            exported = _own_exports(f"flintml.{path}")
            pkg[path].exports = list(exported)
            for name, value in exported.items():
                if inspect.isclass(value) and issubclass(value, Params):
                    source = pkg[f"{value.__module__.removeprefix('flintml.')}.{name}"]
                    _describe_class(source, value)


def _own_exports(module_name: str) -> dict[str, Any]:
    """The module's public classes and functions that flintml defines, with the models last."""
    own = {
        name: value
        for name, value in sorted(vars(importlib.import_module(module_name)).items())
        if not name.startswith("_")
        and (inspect.isclass(value) or inspect.isfunction(value))
        and value.__module__.startswith(module_name)
    }
    models = {name for name, value in own.items() if Model in getattr(value, "__mro__", ())}
    return {name: own[name] for name in sorted(own, key=models.__contains__)}


def _describe_class(source: griffe.Class, cls: type[Params]) -> None:
    if source.docstring is None:
        raise ValueError(f"The public class {source.path} needs a docstring.")
    params = dict(inspect.getmembers(cls, lambda member: isinstance(member, Param)))
    for owner in (source, *source.mro()):
        for name in {*params, *ROUTINE_OVERRIDES} & owner.members.keys():
            del owner.members[name]  # The table and the lists below cover them.
    shown = {*params, *source.members, *(name for base in source.mro() for name in base.members)}
    others = [name for name in dir(cls) if not name.startswith("_") and name not in shown]
    accessors = {
        prefix + name.replace("_", "").lower() for name in params for prefix in ("get", "set")
    }
    sections = [
        source.docstring.value,
        "" if issubclass(cls, Model) else _param_table(cls(), params),
        _name_list("Getters and setters", [name for name in others if name.lower() in accessors]),
        _name_list("As in pyspark", [name for name in others if name.lower() not in accessors]),
    ]
    source.docstring.value = "\n\n".join(section for section in sections if section)


def _param_table(estimator: Params, params: dict[str, Param]) -> str:
    if not params:
        return ""
    rows = ["| Param | Default | Description |", "|---|---|---|"]
    for name, param in params.items():
        default = ""
        if estimator.hasDefault(name):
            default = repr(estimator.getOrDefault(name)).replace(estimator.uid, "<uid>")
            default = f"`{default}`"
        if name == "seed" and default not in ("", "`0`"):
            default = "Varies"  # pyspark's is a hash that differs between processes.
        description = html.escape(" ".join(param.doc.split()), quote=False)
        description = re.sub(r":py:\w+:", "", description)
        description = re.sub(r"([|*_\[\]])", r"\\\1", description)
        rows.append(f"| `{name}` | {default} | {description} |")
    return "\n".join([*rows, "", PARAM_NOTE])


def _name_list(title: str, names: list[str]) -> str:
    return f"**{title}:** " + ", ".join(f"`{name}`" for name in names) if names else ""
