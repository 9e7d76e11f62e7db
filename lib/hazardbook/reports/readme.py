"""`make report`: the reports and the README's matrix and figure, from stored rows alone."""

import base64
import os
import re
import sys
from pathlib import Path

from hazardbook.errors import BadInput, RunFailed
from hazardbook.files import write_whole
from hazardbook.lab.cases import all_cases
from hazardbook.lab.claims import Judgement
from hazardbook.lab.markup import markdown_cell as plain
from hazardbook.reports.chapter import Chapter, machines
from hazardbook.reports.pages import write_index
from hazardbook.runs.execute import execute
from hazardbook.runs.settings import Settings

BLOCK = re.compile(r"(<!-- make report -->\n).*(<!-- end -->)", re.DOTALL)
FIGURE = Path("docs/cover.png")


def matrix(chapters: list[Chapter]) -> str:
    """A Markdown table of the claims in cells tagged `headline`."""
    cards = machines(chapters)
    rows = [["Bug", "The report", *map(plain, cards)], ["---"] * (2 + len(cards))]
    for chapter in chapters:
        link = f"[{plain(chapter.title)}](results/notebooks/{chapter.stem}.ipynb)"
        for claim in chapter.claims("headline"):
            shown = [_cell(claim.on(card)) for card in cards]
            rows.append([f"{link}. {plain(claim.text)}", plain(claim.reported), *shown])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cell(judgement: Judgement) -> str:
    if not judgement.detail:
        return judgement.verdict
    return f"**{judgement.verdict}**{' (stale)' * judgement.stale}: {plain(judgement.detail)}"


def _cover(chapters: list[Chapter]) -> str:
    """Write the figure in the cell tagged `cover`, and return the Markdown that shows it."""
    image, caption = [output for chapter in chapters for output in chapter.outputs("cover")][-2:]
    FIGURE.write_bytes(base64.b64decode(image.data["image/png"]))
    alt, origin = image.metadata["image/png"]["alt"], caption.data["text/plain"]
    return f"![{alt}]({FIGURE})\n\n<sub>{re.sub(r', because [^.]*', '', origin)}</sub>"


def main() -> None:
    settings = Settings(results=os.path.abspath("results"), replay=True)
    chapters = [execute(case, {}, settings) for case in all_cases()]
    print(f"Reports: {write_index(chapters, [], Path('results'))}")
    readme = Path("README.md")
    block = f"{matrix(chapters)}\n\n{_cover(chapters)}\n"
    write_whole(readme, BLOCK.sub(lambda m: m[1] + block + m[2], readme.read_text("utf-8")))


if __name__ == "__main__":
    try:
        main()
    except (BadInput, RunFailed) as error:
        sys.exit(f"hazardbook: {error}")
