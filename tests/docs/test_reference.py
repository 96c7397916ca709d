"""The hand-written reference pages agree with the code."""

import dataclasses
import inspect
import re

import pytest

from flintml import errors
from flintml.spark.conf import _SETTINGS, PREFIX, Conf, parse_conf
from flintml.spark.report import FitReport
from flintml.tuning.report import TuningReport
from tests.docs.pages import DOCS, PAGES, ROOT, page_id


def first_table_names(text):
    """The names in the first column of the first table."""
    table = re.search(r"(^\|.*\n)+", text, re.MULTILINE)[0]
    return sorted(re.findall(r"`(\w+)`", "".join(row.split("|")[1] for row in table.splitlines())))


def setting_rows():
    lines = (DOCS / "reference/settings.md").read_text().splitlines()
    rows = (line.strip("| ").split(" | ") for line in lines if line.startswith("| `"))
    return [(cells[0].strip("`"), cells[-2]) for cells in rows]


def test_the_settings_page_lists_exactly_the_settings():
    assert sorted(key for key, _ in setting_rows()) == sorted(PREFIX + name for name in _SETTINGS)


def test_the_settings_page_has_the_defaults():
    defaults = {key: text.strip("`") for key, text in setting_rows() if text.startswith("`")}
    assert defaults
    assert parse_conf(defaults) == Conf()


@pytest.mark.parametrize(
    ("heading", "report"), [("# Fit report", FitReport), ("## Tuning report", TuningReport)]
)
def test_the_report_page_lists_exactly_the_fields(heading, report):
    section = (DOCS / "reference/fit-report.md").read_text().split(heading + "\n")[1]
    assert first_table_names(section) == sorted(field.name for field in dataclasses.fields(report))


def test_the_errors_page_lists_exactly_the_exceptions():
    names = [name for name, _ in inspect.getmembers(errors, inspect.isclass)]
    assert first_table_names((DOCS / "reference/errors.md").read_text()) == names


@pytest.mark.parametrize("page", [page for page in PAGES if page.parent == ROOT], ids=page_id)
def test_links_from_outside_the_manual_lead_somewhere(page):
    """MkDocs checks the links inside it."""
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (ROOT / target).exists()] == []
