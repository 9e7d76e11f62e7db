"""The text of `run.py`: the case's code, the parts of the rig that it uses, and the runner."""

import ast
import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence, Set

from hazardbook.gpu.observing import CONCURRENT_STREAMS
from hazardbook.lab.dependencies import PACKAGE
from hazardbook.lab.trials import Trial
from hazardbook.reports.export.merging import merge, with_edits
from hazardbook.reports.export.pruning import pruned
from hazardbook.reports.export.statements import DEFINITIONS, PyStatement, needed_for
from hazardbook.reports.markup import templates

RIG, RUNNER = "hazardbook.gpu.rig", "run"
CHECKED_NEEDS = "faults", "sm_", "module:"  # the others are found to be missing only by running
COULD_NOT_CHECK = 'class CouldNotCheck(Exception):\n    """This machine cannot run the arm."""'
# The runner deals with each of these parts of the rig only if the arms reach it.
HANDLED = {"Stalled", "CouldNotCheck", "FAULTS_VARIABLE"}
ABOUT = """The broken and fixed arms of a GPU bug. README.md says what each one shows.

The exit status is 1 if an arm went wrong, 2 if an arm could not run, and 0 if all were right."""
LEFT_OUT = "Branches that the arms never take were left out, so a function may ignore a parameter."
NOT_INSTALLED = "This needs a GPU and the packages in README.md: {error}"
MAIN = 'if __name__ == "__main__":\n    sys.exit(main())'


def rig_sources(include_folders: Sequence[str]) -> dict[str, str]:
    """The rig and the modules that it imports. Its compiler will search these folders."""
    compiler = templates.get_template("plain_compiler.txt")
    return {
        RIG: (PACKAGE / "gpu/rig.py").read_text(),
        "hazardbook.errors": COULD_NOT_CHECK,
        "hazardbook.gpu.observing": (PACKAGE / "gpu/observing.py").read_text(),
        "hazardbook.gpu.compiler": compiler.render(folders=[*include_folders]),
    }


def merged_statements(
    trials: Sequence[Trial], sources: Mapping[str, str], own: Set[str]
) -> list[PyStatement]:
    """The runner, and all that its arms reach in the sources. This may raise CannotMerge."""
    arms = [trial for trial in trials if trial.arm]
    names = ", ".join(arm.name for arm in arms)
    imports = f"import cupy\nfrom hazardbook.gpu import rig\nfrom trials import {names}"
    sources = {**sources, "trials": _without_declarations(sources["trials"], trials)}

    def with_runner(handles: Set[str]) -> list[PyStatement]:
        runner = _runner(arms, imports, handles)
        statements = merge(RUNNER, {**sources, RUNNER: runner}, own)
        return _trimmed(pruned([*statements, PyStatement(RUNNER, MAIN)]))

    used = {name for each in with_runner(set()) if each.is_the_rigs for name in each.defines}
    return with_runner(HANDLED & used)


def merged_script(statements: Sequence[PyStatement], places: Mapping[str, str]) -> str:
    """The case's code comes as early as it can, since that is what a maintainer came to read.

    `places` has the path in the export that each of the case's modules would have had.
    """
    moved = {module: place for module, place in places.items() if "/" in place}
    statements = [_in_folder(s, moved[s.module]) if s.module in moved else s for s in statements]
    code = [each for each in statements if not each.is_import]
    runner = [each for each in code if each.module == RUNNER]
    rig = [each for each in code if each.is_the_rigs]
    case = [each for each in code if each not in runner and each not in rig]
    early = needed_for(set[str]().union(*(each.uses_at_once for each in case)), code)
    first = [each for each in rig if each in early or not each.defines]
    sections = {
        "": [*first, *case],
        "General helpers from hazardbook": [each for each in rig if each not in first],
        "Running each arm, and printing its outcome": runner,
    }
    parts = [f'"""{ABOUT}\n{LEFT_OUT}\n"""\n\n{_imports(statements)}']
    for title, section in sections.items():
        parts += [f"# ---- {title}.\n\n" * bool(title) + _joined(section)] * bool(section)
    return "\n\n\n".join(parts) + "\n"


def importing_script(arms: Sequence[Trial], folders: Sequence[str]) -> str:
    """A script that imports the arms from the case's own files, which lie in these folders."""
    names = ", ".join(arm.name for arm in arms)
    imports = _or_exit(["import cupy", "import rig", f"from trials import {names}"])
    runner = _runner(arms, imports, HANDLED, folders)
    return f'"""{ABOUT}\n"""\n\n{runner}\n\n{MAIN}\n'


def rig_module(sources: Mapping[str, str]) -> str:
    """The whole rig as one file, for the case's own files to import."""
    statements = merge(RIG, sources, {"hazardbook"})
    imports = "\n".join(_import_lines(each for each in statements if each.is_import))
    code = _joined([each for each in statements if not each.is_import])
    return f'"""Compiling and timing kernels, and ending a hang."""\n\n{imports}\n\n{code}\n'


def _runner(
    arms: Sequence[Trial], imports: str, handles: Set[str], folders: Sequence[str] = ()
) -> str:
    arms = sorted(arms, key=lambda arm: arm.arm == "broken")  # these may leave the GPU unusable
    needs = [[need for need in arm.needs if need.startswith(CHECKED_NEEDS)] for arm in arms]
    checks = {kind for kind in CHECKED_NEEDS for each in needs for n in each if n.startswith(kind)}
    return templates.get_template("run.txt").render(
        arms=[*zip(arms, map(json.dumps, needs), strict=True)],
        checks=checks,
        faults="FAULTS_VARIABLE" in handles or "faults" in checks,
        handles=handles,
        imports=imports,
        folders=[*folders],
        streams=", ".join(f'{name}="{value}"' for name, value in CONCURRENT_STREAMS.items()),
    )


def _without_declarations(text: str, trials: Sequence[Trial]) -> str:
    """trials.py without `@rig.trial(...)`, since the runner has a table of the arms.

    The decorator stays on a trial that faults if other code calls that trial, which it guards.
    """
    tree, lines = ast.parse(text), text.split("\n")
    called = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    plain = {each.name for each in trials if "faults" not in each.needs or each.name not in called}
    for node in reversed(tree.body):
        if isinstance(node, ast.FunctionDef) and node.name in plain:
            for decorator in reversed(node.decorator_list):
                if re.match(r"(\w+\.)?trial\(", ast.unparse(decorator)):
                    del lines[decorator.lineno - 1 : decorator.end_lineno]
    return "\n".join(lines)


def _trimmed(statements: Sequence[PyStatement]) -> list[PyStatement]:
    """The rig's statements lose the watcher's kernels and the patch for Numba, unless needed."""
    is_watched = any("_Watcher" in each.defines for each in statements)
    has_numba = any("numba" in each.text for each in statements if each.module != RIG)
    kept = []
    for each in statements:
        if each.module == RIG and not is_watched:
            watcher = r'(?s)\nextern "C" __global__ void finish.*(?=""")'
            each = PyStatement(RIG, re.sub(watcher, "", each.text))
        if each.module != RIG or each.defines or has_numba:
            kept.append(each)
    return kept


def _in_folder(statement: PyStatement, place: str) -> PyStatement:
    """The statement, with `__file__` still meaning the file that the statement came from."""
    path = f"os.path.join(os.path.dirname(__file__), {place!r})"
    names = (node for node in ast.walk(statement.node) if isinstance(node, ast.Name))
    return with_edits(statement, {node: path for node in names if node.id == "__file__"}, {})


def _imports(statements: Sequence[PyStatement]) -> str:
    used = set[str]().union(*(each.uses for each in statements))
    # Trimming the rig can leave its imports unused.
    kept = [s for s in statements if s.is_import and (s.module != RIG or s.defines[0] in used)]
    lines = _import_lines(kept)
    standard = [line for line in lines if re.split(r"[ .]", line)[1] in sys.stdlib_module_names]
    return "\n".join(standard) + "\n\n" + _or_exit([line for line in lines if line not in standard])


def _import_lines(statements: Iterable[PyStatement]) -> list[str]:
    """The imports in their usual order, with one line for each module."""
    plain, names = set(), dict[str, list[str]]()
    for text in sorted({each.text for each in statements}):
        if text.startswith("from "):
            module, _, name = text.partition(" import ")
            names.setdefault(module, []).append(name)
        else:
            plain.add(text)
    lines = [*sorted(plain), *(f"{m} import {', '.join(each)}" for m, each in names.items())]
    return sorted(lines, key=lambda line: "__future__" not in line)


def _or_exit(imports: Sequence[str]) -> str:
    """These imports, with the documented status if one fails."""
    return "\n".join(
        [
            "try:",
            *(f"    {line}" for line in imports),
            "except (ImportError, RuntimeError) as error:",
            f'    print(f"{NOT_INSTALLED}", file=sys.stderr)',
            "    sys.exit(2)",
        ]
    )


def _joined(statements: Sequence[PyStatement]) -> str:
    """The statements, with the usual blank lines between them."""
    text = ""
    for before, each in zip([None, *statements], statements, strict=False):
        if before:
            apart = any(isinstance(s.node, (*DEFINITIONS, ast.If)) for s in (before, each))
            text += "\n\n\n" if apart else "\n"
        text += each.text
    return text
