"""The doctor's findings, and their text."""

import textwrap
from dataclasses import dataclass, field
from typing import Literal

# A warning costs speed or certainty. A problem makes fits fail.
Status = Literal["ok", "note", "warning", "problem"]


@dataclass(frozen=True)
class Finding:
    """The result of one check: how bad it is, what it is about, and what to do."""

    status: Status
    topic: str
    text: str  # with the remedy, unless all is well

    def __str__(self) -> str:
        start = f"  {self.status:<9}{self.topic:<12}"
        return textwrap.fill(
            self.text,
            100,
            initial_indent=start,
            subsequent_indent=" " * len(start),
            break_long_words=False,
            break_on_hyphens=False,
        )


@dataclass(repr=False)
class Diagnosis:
    """Findings by place: the driver, executors that are alike, and the whole application."""

    places: dict[str, list[Finding]] = field(default_factory=dict)

    @property
    def problems(self) -> list[Finding]:
        return self._with_status("problem")

    @property
    def warnings(self) -> list[Finding]:
        return self._with_status("warning")

    def _with_status(self, status: Status) -> list[Finding]:
        return [one for some in self.places.values() for one in some if one.status == status]

    def __repr__(self) -> str:
        lines = [str(line) for place, some in self.places.items() for line in (place, *some)]
        summary = f"{len(self.problems)} problem(s), {len(self.warnings)} warning(s)"
        return "\n".join([*lines, summary])
