"""Maps or refuses cuML's keywords, which spark-rapids-ml's constructors also take."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from flintml.errors import InvalidParamError


class Alias(NamedTuple):
    """The param that one of cuML's keywords stands for."""

    param: str
    convert: Callable[[Any], Any] = lambda value: value
    unlimited: Any = None  # what cuML's None means. Otherwise that clears the param.


# By keyword. A text says what to do instead.
Aliases = Mapping[str, Alias | str]


def renamed(param: str, names: dict[Any, str]) -> Alias:
    """An alias whose values have other names too. One that is not listed stays as it is."""
    return Alias(param, lambda value: names.get(value, value) if isinstance(value, str) else value)


NOT_NEEDED = "It only tunes how cuML executes: leave it out."


def translate(estimator: Any, given: dict[str, Any]) -> dict[str, Any]:
    """The same settings under MLlib's names."""
    owner = type(estimator).__name__
    params = {}
    keywords = estimator._aliases
    for name, value in given.items():
        # A subclass may have made a param of that name.
        meaning = None if estimator.hasParam(name) else keywords.get(name)
        if meaning is None:
            params[name] = value
        elif isinstance(meaning, str):
            raise InvalidParamError(
                f"{owner} does not take {estimator._aliases_from}'s {name}. {meaning}"
            )
        elif meaning.param in given:
            raise InvalidParamError(f"{owner}: {name} means {meaning.param}. Set only one of them.")
        else:
            params[meaning.param] = meaning.unlimited if value is None else meaning.convert(value)
    return params
