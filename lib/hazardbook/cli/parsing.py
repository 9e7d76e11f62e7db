"""What the commands share: exit statuses, and a parser whose complaints take one line."""

import argparse
from collections.abc import Callable
from typing import NoReturn

from hazardbook.errors import BadInput

DONE, FINDINGS, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130

Run = Callable[[argparse.Namespace], int]
AddArgument = Callable[..., object]
Command = Callable[[str, Run, str], AddArgument]  # takes a name, a function and a line of help


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message} (see {self.prog} --help)")
