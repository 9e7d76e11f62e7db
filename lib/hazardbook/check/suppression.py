"""The lines that findings are on, and the comments on them that excuse a finding."""

import re
from collections.abc import Iterable
from pathlib import Path

from hazardbook.check.inputs.source import LARGEST_PTX, read_text
from hazardbook.check.judging import RULES, Place
from hazardbook.errors import BadInput

COMMENT = re.compile(r"(?://|/\*|#).*?\bhazardbook:\s*ignore\b\s*(?:\[([^\]]*)\])?")
# Line information can name any file, and a report should quote nothing but code.
CODE = re.compile(r"\.(cuh?|[ch](c|h|pp|xx|\+\+)?|in[cl]|[it]pp|tcc|py|ptx)", re.IGNORECASE)


class Lines:
    def __init__(self) -> None:
        self._files: dict[str, list[str]] = {}
        self.notices: list[str] = []

    def provide(self, file: str, text: str) -> None:
        self._files[file] = text.split("\n")

    def at(self, place: Place) -> str:
        if place.file not in self._files:
            path, text = Path(place.file), ""
            try:
                if CODE.fullmatch(path.suffix):
                    text = read_text(path, place.file, LARGEST_PTX)
            except (OSError, ValueError, BadInput):
                pass  # a library's sources are often on another machine
            self.provide(place.file, text)
        return "".join(self._files[place.file][place.line - 1 : place.line]).strip()

    def excuse(self, rule: str, places: Iterable[Place]) -> bool:
        return rule in [excused for place in places for excused in self._excused(place)]

    def _excused(self, place: Place) -> list[str]:
        rules = [
            rule.strip() for listed in COMMENT.findall(self.at(place)) for rule in listed.split(",")
        ]
        for unknown in (rule for rule in rules if rule not in RULES):
            fault = f"there is no rule {unknown!r}" if unknown else "write ignore[RULE]"
            self.notices.append(f"{place.file}:{place.line}: the comment does nothing: {fault}")
        return rules
