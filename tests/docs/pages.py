"""Finds the documentation's pages, and the examples in them."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path
from types import CodeType

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])

_EXAMPLE = re.compile(
    r"^(?P<not_run> *<!-- not run: .+? -->\n)? *```python\n(?P<source>(?s:.*?))^ *```$",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Example:
    code: CodeType
    runnable: bool


def compile_examples(page):
    """Compile a page's Python blocks, so that tracebacks show the page's own line numbers."""
    text = page.read_text()
    examples = []
    for match in _EXAMPLE.finditer(text):
        padding = "\n" * text.count("\n", 0, match.start("source"))
        code = compile(padding + textwrap.dedent(match["source"]), str(page), "exec")
        examples.append(Example(code=code, runnable=not match["not_run"]))
    return examples


def page_id(page):
    return str(page.relative_to(ROOT))
