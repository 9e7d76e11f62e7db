"""Workflow commands, which GitHub Actions shows beside the lines of a pull request."""

from hazardbook.check import paths
from hazardbook.check.output import ReportOptions, text
from hazardbook.check.results import Result

COMMANDS = {"error": "error", "warning": "warning", "note": "notice"}
IN_A_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
IN_A_PROPERTY = IN_A_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def render(result: Result, options: ReportOptions) -> str:
    lines = []
    for group in options.groups(result):
        found = group[0]
        where = {"file": paths.in_repository(found.file), "line": found.line, "title": found.rule}
        lines.append(_command(COMMANDS[found.severity], text.whole_message(group), **where))
    for file, why in text.failures(result):
        lines.append(_command("error", why, file=paths.in_repository(file)))
    lines += [_command("warning", notice) for notice in result.notices]
    rest = [*text.gaps(result, options), text.summary(result, options)]
    return "\n".join([*lines, _command("notice", "\n".join(rest), title="hazardbook check")])


def _command(name: str, message: str, **properties: object) -> str:
    stated = ",".join(
        f"{key}={str(value).translate(IN_A_PROPERTY)}" for key, value in properties.items() if value
    )
    return text.printable(f"::{name} {stated}".rstrip() + f"::{message.translate(IN_A_MESSAGE)}")
