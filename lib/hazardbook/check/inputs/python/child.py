"""The process that imports one Python file and compiles its kernels. `files.py` starts it.

Its argument is a file that holds the pickled request, and that it fills with the pickled `Source`.
"""

import os
import pickle
import sys
from contextlib import ExitStack, chdir
from pathlib import Path

from hazardbook.check.inputs.context import ReadContext
from hazardbook.check.inputs.python import cupy, numba, triton
from hazardbook.check.inputs.python.functions import FunctionKernels, JitRecord
from hazardbook.check.inputs.python.importing import TolerantImport
from hazardbook.check.inputs.python.launch_sites import LaunchReader
from hazardbook.check.inputs.python.strings import StringKernels
from hazardbook.check.inputs.python.syntax import PythonFile
from hazardbook.check.inputs.python.values import ValueFinder
from hazardbook.check.inputs.source import Source
from hazardbook.check.names import readable
from hazardbook.check.workers import InternalFailure
from hazardbook.errors import BadInput, CouldNotCheck
from hazardbook.imports import asked_first, when_imported


def collect(file: PythonFile, context: ReadContext) -> Source:
    source, importer = Source(file.name, []), TolerantImport(file)
    arch = next(iter(context.settings.stated_archs), None)
    jitted = JitRecord({}, [])
    with ExitStack() as stack:
        stack.enter_context(asked_first(importer))
        recipes = cupy.record_recipes(stack)
        hooks = {
            "numba.cuda": lambda: numba.record_kernels(stack, arch or numba.ARCH, jitted.numba),
            "triton": lambda: triton.record_kernels(stack, arch or triton.ARCH, jitted.triton),
        }
        for name, hook in hooks.items():
            stack.enter_context(when_imported(name, hook))
        with chdir("."):
            module = importer.run()
        source.notices += _notices(importer)
        values = ValueFinder(file, module, as_imported=True)
        launches = LaunchReader(file, ValueFinder(file, module))
        StringKernels(source, importer, values, context).add_all(recipes)
        for symbol in source.compiled:
            its = launches.of_raw_kernel(readable(symbol))
            source.launches[symbol] = [launch.of_cupy() for launch in its]
        FunctionKernels(source, importer, values, launches, context).add_all(jitted, module)
    return source


def _notices(importer: TolerantImport) -> list[str]:
    file = importer.file
    own = [failure for failure in importer.failures if failure.file == file.path]
    notices = [f"{file.name} was imported, to find its kernels"]
    if missing := dict.fromkeys(each.missing_package for each in own if each.missing_package):
        notices[0] += f", without the modules that are missing: {', '.join(missing)}"
    if first := next((failure for failure in own if not failure.is_an_import), None):
        notices.append(f"{first}, so after that line only definitions were run")
    for node in file.generated_kernels:
        generator = file.full_name(node)
        notices.append(
            f"{file.name}:{node.lineno}: the kernel that {generator} writes is not checked"
        )
    return notices


def main(exchange: Path) -> None:
    path, name, settings, scratch = pickle.loads(exchange.read_bytes())
    exchange.write_bytes(b"")
    try:
        source = collect(PythonFile(path, name), ReadContext(settings, scratch))
    except (BadInput, CouldNotCheck, OSError) as error:
        source = Source.failed(name, error)
    except Exception as error:
        source = Source.failed(name, InternalFailure.of(error).error(name))
    exchange.write_bytes(pickle.dumps(source))
    os._exit(0)  # the file may have started threads, or asked for things to be done at exit


if __name__ == "__main__":
    main(Path(sys.argv[1]))
