"""The examples in the README, the manual and the public docstrings run."""

import doctest
import importlib
import inspect
import pkgutil
import re

import pytest

from tests.docs.pages import DOCS, PAGES, compile_examples, page_id

pytestmark = pytest.mark.classic


def public_objects():
    """The classes and functions of flintml's own that the API reference covers."""
    pages = "".join(page.read_text() for page in sorted((DOCS / "reference/api").glob("*.md")))
    for path in re.findall(r"^::: (\S+)$", pages, re.MULTILINE):
        target = pkgutil.resolve_name(path)
        members = vars(target) if inspect.ismodule(target) else {target.__name__: target}
        for name, member in members.items():
            defined = inspect.isclass(member) or inspect.isfunction(member)
            if defined and not name.startswith("_") and member.__module__.startswith("flintml"):
                yield member


def public_doctests():
    """Their doctests, with those of the members that they inherit from flintml's base classes."""
    found = {}
    for public in public_objects():
        for owner in getattr(public, "__mro__", [public]):
            if owner.__module__.startswith("flintml"):
                name = f"{owner.__module__}.{owner.__name__}"
                module = importlib.import_module(owner.__module__)
                tests = doctest.DocTestFinder().find(owner, name, module=module, globs={})
                found.update({test.name: test for test in tests if test.examples})
    return [found[name] for name in sorted(found)]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=page_id
)
def test_a_pages_examples_run(page, example_globals):
    examples = compile_examples(page)
    assert len(examples) == page.read_text().count("```python")
    for example in examples:
        if example.runnable:
            exec(example.code, example_globals)


@pytest.mark.parametrize("test", public_doctests(), ids=lambda test: test.name)
def test_a_docstrings_examples_give_their_output(test, example_globals):
    test.globs = example_globals
    report = []
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    result = doctest.DocTestRunner(verbose=False, optionflags=flags).run(test, out=report.append)
    assert not result.failed, "".join(report)
