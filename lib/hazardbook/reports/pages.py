"""Writing executed notebooks, and HTML reports: single files that load nothing."""

from pathlib import Path
from statistics import mode

import nbformat
from markupsafe import Markup
from mistune import create_markdown
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from hazardbook.files import write_whole
from hazardbook.lab.markup import templates
from hazardbook.reports.chapter import Chapter, machines

EXPLORED = "-explored"

_markdown = create_markdown(escape=True, plugins=["table"])
_formatter = HtmlFormatter(noclasses=True, nowrap=True)


def write_chapter(chapter: Chapter, results: Path) -> Path:
    """Write the notebook and its page, and return the page's path."""
    notebook = nbformat.writes(chapter.notebook) + "\n"
    write_whole(results / "notebooks" / f"{chapter.stem}.ipynb", notebook)
    return _write_page(chapter, results)


def write_index(chapters: list[Chapter], problems: list[str], results: Path) -> Path:
    for chapter in chapters:
        _write_page(chapter, results)  # so that the index and its pages always agree
    explored = sorted(page.name for page in results.glob(f"html/*{EXPLORED}.html"))
    claims = [claim for chapter in chapters for claim in chapter.claims()]
    usual = {
        name: mode(claim.machines[name].source for claim in claims if name in claim.machines)
        for name in machines(chapters)
    }
    index = templates.get_template("index.html").render(
        chapters=chapters, machines=[*usual], usual=usual, problems=problems, explored=explored
    )
    write_whole(path := results / "html" / "index.html", index)
    return path


def _write_page(chapter: Chapter, results: Path) -> Path:
    page = templates.get_template("report.html").render(
        chapter=chapter,
        only_lists=lambda code: all(line.startswith("lab.show(") for line in code.splitlines()),
        markdown=lambda text: Markup(_markdown(text)),
        python=lambda code: Markup(highlight(code, PythonLexer(), _formatter)),
    )
    write_whole(path := results / "html" / f"{chapter.stem}.html", page)
    return path
