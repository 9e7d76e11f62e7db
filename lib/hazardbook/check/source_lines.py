"""The source lines that findings are on: their text, their ignore comments, and fingerprints."""

import hashlib
import os
import re
from dataclasses import replace
from pathlib import PurePath

from hazardbook.check import paths
from hazardbook.check.findings import CodeSite, Finding
from hazardbook.check.inputs.source import Source, text_of
from hazardbook.check.judging import RULES
from hazardbook.ir.instructions import Place, own_place, position
from hazardbook.symbols import shorten

IGNORE = re.compile(r"(?://|/\*|#).*?\bhazardbook:\s*ignore\b\s*(?:\[([^\]]*)\])?")
# Line information can name any file, and a report should quote nothing but code.
CODE = re.compile(r"\.(cuh?|[ch](c|h|pp|xx|\+\+)?|in[cl]|[it]pp|tcc|py|ptx)", re.IGNORECASE)
FUNCTION_START = re.compile(r"\b(__global__|__device__|def)\b")
LONGEST_QUOTE = 160
RULES_OF_RUN = "global-race", "out-of-bounds", "deadlock", "trap"  # which a comment may name too


class SourceLines:
    """Reads the files that findings point to, each once."""

    def __init__(self) -> None:
        self._files: dict[str, list[str]] = {}
        self.notices: list[str] = []  # of ignore comments that are misspelt

    def locate(self, found: Finding, source: Source) -> Finding:
        """A rule's finding in `source`, with its file, line, code and fingerprint filled in."""
        for name in source.texts.keys() - self._files.keys():
            self._files[name] = source.texts[name].split("\n")
        for usual, spelling in source.spellings.get(found.kernel, {}).items():
            found = replace(found, message=found.message.replace(usual, spelling))
        sites = tuple(site._replace(places=_places(site, source)) for site in found.sites)
        if own := own_place(sites[0].places):
            code = shorten(self._text(own), LONGEST_QUOTE)
            found = replace(found, file=own.file, line=own.line, code=code)
        else:
            message = f"at {position(sites[0].position)}, {found.message}"
            found = replace(found, file=source.name, message=message)
        known_by = tuple(site._replace(places=_places(site, source)) for site in found.known_by)
        first = own_place(known_by[0].places) if known_by else None
        fingerprint = self._fingerprint(first.file if first else found.file, known_by or sites)
        return replace(found, sites=sites, fingerprints=(fingerprint,))

    def is_ignored(self, found: Finding) -> bool:
        """Whether a comment on a located finding's line, or on a call that led there, hides it."""
        ignored = [rule for place in found.sites[0].places for rule in self._ignored_rules(place)]
        return found.rule in ignored

    def _ignored_rules(self, place: Place) -> list[str]:
        listed = IGNORE.findall(self._text(place))
        rules = [rule.strip() for names in listed for rule in names.split(",")]
        for unknown in (rule for rule in rules if rule not in (*RULES, *RULES_OF_RUN)):
            fault = f"there is no rule {unknown!r}" if unknown else "write ignore[RULE]"
            self.notices.append(f"{place.file}:{place.line}: the comment does nothing: {fault}")
        return rules

    def _fingerprint(self, file: str, sites: tuple[CodeSite, ...]) -> str:
        """A hash of the code at each site, and of the calls that led there, with no line numbers.

        Where a function repeats the code of every site, the copies are told apart by counting.
        """
        ends, copies = [], []
        for site in sites:
            own = own_place(site.places)
            places = [p for p in site.places if own and own_place((p, own)) == p]
            places = [place for place in places if not place.file.lower().endswith(".ptx")]
            code = [bare_code(self._text(place), place.file) for place in places]
            ends.append(code if any(code) else [site.outline])
            copies.append(max(map(self._copies_above, places)) if any(code) else 0)
        described = ascii((PurePath(file).name, ends, min(copies)))
        return hashlib.sha256(described.encode()).hexdigest()[:16]

    def _copies_above(self, place: Place) -> int:
        """How many earlier lines of the same function have the same code."""
        code, copies = bare_code(self._text(place), place.file), -1
        for line in reversed(self._lines(place.file)[: place.line]):
            copies += (bare := bare_code(line, place.file)) == code
            if bare and FUNCTION_START.search(line.partition("//")[0]):
                break
        return copies

    def _text(self, place: Place) -> str:
        return "".join(self._lines(place.file)[place.line - 1 : place.line]).strip()

    def _lines(self, file: str) -> list[str]:
        if file not in self._files:
            is_code = CODE.fullmatch(PurePath(file).suffix)
            self._files[file] = (text_of(file) if is_code else "").split("\n")
        return self._files[file]


def bare_code(line: str, file: str) -> str:
    """The line without its spaces and comments."""
    return re.sub(r"\s+|#.*" if file.endswith(".py") else r"\s+|//.*|/\*.*?(\*/|$)", "", line)


def as_given(places: tuple[Place, ...], source: Source) -> tuple[Place, ...]:
    """The compiler's places, with their files spelt as the report spells them."""
    return tuple(Place(_as_given(file, source.name), line) for file, line in places)


def _places(site: CodeSite, source: Source) -> tuple[Place, ...]:
    if site.places:
        return as_given(site.places, source)
    return (Place(source.name, site.position),) if source.has_lines else ()


def _as_given(file: str, name: str) -> str:
    """The compiler makes names absolute, and writes ? for what it cannot spell."""
    if file.endswith(f"<{name}>"):
        return name
    if "\0" in file or not os.path.isabs(file):
        return file
    path, own = paths.resolved(file), str(paths.resolved(name))
    return (
        name if str(path) in (own, re.sub(r'["\\\n\udc80-\udcff]', "?", own)) else paths.shown(path)
    )
