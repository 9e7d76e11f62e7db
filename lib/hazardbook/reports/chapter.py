"""What the reports and commands read from an executed notebook."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from nbformat import NotebookNode

from hazardbook.lab import claims
from hazardbook.lab.claims import MIME_TYPE, Claim, Judgement


@dataclass(frozen=True)
class Chapter:
    stem: str
    notebook: NotebookNode

    @property
    def prose(self) -> list[str]:
        return [cell.source for cell in self.notebook.cells if cell.cell_type == "markdown"]

    @property
    def title(self) -> str:
        found = re.search(r"(?m)^# (.+)", "\n".join(self.prose))
        return found[1] if found else self.stem

    def section(self, heading: str) -> str:
        """The Markdown under a heading, as far as the next."""
        found = re.search(rf"(?ms)^#+ {re.escape(heading)}$(.*?)(?=^#+ |\Z)", "\n".join(self.prose))
        return found[1].strip() if found else ""

    def outputs(self, tag: str | None = None) -> Iterator[Any]:
        for cell in self.notebook.cells:
            if tag is None or tag in cell.metadata.get("tags", []):
                yield from (output for output in cell.get("outputs", []) if "data" in output)

    def claims(self, tag: str | None = None) -> list[Claim]:
        return [_claim(out.data[MIME_TYPE]) for out in self.outputs(tag) if MIME_TYPE in out.data]


def machines(chapters: list[Chapter]) -> list[str]:
    return claims.machines(claim for chapter in chapters for claim in chapter.claims())


def _claim(data: dict[str, Any]) -> Claim:
    by_machine = {name: Judgement(**fields) for name, fields in data["machines"].items()}
    shown = Judgement(**data["shown"])
    return Claim(data["text"], data["reported"], data["evidence"], shown, by_machine)
