"""The command line. It only parses and prints, and a command imports what it needs when it runs."""

import sys
from collections.abc import Sequence
from functools import partial

from hazardbook import __version__
from hazardbook.cli import book, check, export, run, tma, trace
from hazardbook.cli.parsing import BAD_INPUT, INTERRUPTED, AddArgument, Parser, Run, complaint
from hazardbook.errors import BadInput, CouldNotCheck, RunFailed
from hazardbook.extras import needs_extra

# Each module that declares commands, and the extras of which they need one.
COMMANDS = {
    book: ["book"],
    export: [],  # it depends on what is exported
    check: ["check"],
    run: ["check"],
    trace: ["trace-cu12", "trace-cu13"],
    tma: [],
}


def _parser() -> Parser:
    parser = Parser(prog="hazardbook", description="A book of real GPU bugs that can be run.")
    parser.add_argument("--version", action="version", version=f"hazardbook {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(extras: list[str], name: str, action: Run, about: str) -> AddArgument:
        subparser = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        subparser.set_defaults(run=needs_extra(f"the {name} command", *extras)(action))
        return subparser.add_argument

    for module, extras in COMMANDS.items():
        module.declare(partial(command, extras))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    try:
        args = _parser().parse_args(argv)
        return int(args.run(args))
    except (BadInput, CouldNotCheck, RunFailed, OSError) as error:
        print(complaint(error), file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("hazardbook: interrupted", file=sys.stderr)
        return INTERRUPTED
