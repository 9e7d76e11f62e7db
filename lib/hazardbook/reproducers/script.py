"""Writing the script that shows one finding on a GPU, and needs nothing of hazardbook."""

import re
import textwrap
from collections.abc import Iterator
from pathlib import PurePath

from hazardbook.check import names
from hazardbook.check.findings import Finding
from hazardbook.cpu.requested import RequestedLaunch
from hazardbook.cpu.variation import Leeway
from hazardbook.emulator.runtime import DEFAULT_SHARED
from hazardbook.reproducers.script_arguments import ScriptArguments
from hazardbook.reproducers.script_builds import ScriptBuild, entry_pattern
from hazardbook.shake.delays import Delays
from hazardbook.shake.rounds import MOST_CHANCE

SCRIPT = "reproduce.py"
GUARD = """
if "--faults" not in sys.argv:
    print("This launch can hang or fault a GPU. To make it on a card of your own, pass --faults.")
    sys.exit(2)
"""
SPOIL = '''
# Without this, a read that comes too early finds the correct value, from the last launch.
SPOIL = """extern "C" __global__ void spoil(unsigned word) {
  extern __shared__ volatile unsigned words[];
  for (int i = threadIdx.x; i < 12288; i += blockDim.x) words[i] = word;
}"""
'''
WAIT = '''
def wait(trap, stream):
    """If the launch does not end, another kernel traps, so that it cannot hold the GPU."""
    deadline = time.monotonic() + 2
    while not cupy.cuda.get_current_stream().done:
        if time.monotonic() > deadline:
            trap((1,), (1,), (), stream=stream)
            sys.exit("The kernel hung.")
'''
DIFFERS = '''
def differs(host, *versions):
    """The order of atomics may vary, so what that alone can cause does not count."""
    one, other = ({values} for data in versions)
    if host.dtype.kind != "f":
        return not np.array_equal(one, other)
    tolerance = {fraction:.2g} * np.abs(other[np.isfinite(other)]).max(initial=0)
    return not np.allclose(one, other, 0, tolerance, equal_nan=True)
'''
MAIN = """
ptx = compiled()
rounds = {{"As it is": outputs(ptx, "plain.ptx"){delayed}}}
[(usual, _)] = rounds["As it is"].most_common(1)
print("On", cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())
status = 0
for name, results in rounds.items():
    changed = sum(count for output, count in results.items() if {differs})
    print(f"{{name}}, the output changed in {{changed}} of {{LAUNCHES}} launches.")
    status |= changed > 0
sys.exit(status)
"""


def script_files(
    requested: RequestedLaunch, finding: Finding, build: ScriptBuild, *, needs_faults: bool
) -> dict[str, bytes]:
    """The script, and any data or PTX that it reads."""
    kernel, given = requested.call.kernel.loaded(), ScriptArguments(requested)
    leeway, is_a_race = Leeway.of(kernel.code), finding.rule.endswith("-race")
    constants = [each for each in build.constants if is_a_race or not each.startswith("LINES")]
    constants += ["LAUNCHES = 100", "SCRATCH = Path(tempfile.mkdtemp())"]
    constants += [_sleep(finding.needs_volta)] * is_a_race
    constants += [SPOIL.strip()] * kernel.reads_shared_memory
    hosts = "[*inputs, *variables.values()]" if given.variables else "inputs"
    main = MAIN.format(
        delayed=', "With sleeps": outputs(with_sleeps(ptx), "delayed.ptx")' * is_a_race,
        differs=f"any(map(differs, {hosts}, output, usual))" if any(leeway) else "output != usual",
    )
    parts = [GUARD * needs_faults, "\n".join(constants), build.compiled]
    parts += [build.with_sleeps * is_a_race, *given.functions, WAIT * needs_faults]
    parts += ["\n".join(_outputs(requested, given, needs_faults)), _differs(leeway) * any(leeway)]
    parts += ["\n".join(_inputs(given)) + main]
    code = "\n\n\n".join(part.strip() for part in parts if part)
    text = f"{_heading(finding, build)}\n\n{_imports(code, build)}\n\n{code}\n"
    return {SCRIPT: text.encode(), **build.files, **given.files}


def _heading(found: Finding, build: ScriptBuild) -> str:
    place = PurePath(found.file).name + f":{found.line}" * bool(found.line)
    where = "in the project's top folder" if build.reads_the_project else "anywhere"
    said = f"Shows the {found.rule} in {names.short(found.kernel)}, at {place}."
    how = f"Run it {where}. It needs {build.needs}. Its status is 1 if the kernel went wrong."
    safe = (re.sub(r'[\\"]', "?", ascii(each)[1:-1]) for each in (said, how))
    return '"""' + "\n\n".join(textwrap.fill(each, 96) for each in safe) + '\n"""'


def _imports(code: str, build: ScriptBuild) -> str:
    modules = "re", "struct", "subprocess", "sys", "tempfile", "time"
    lines = [f"import {name}" for name in modules if re.search(rf"\b{name}\.\w", code)]
    lines += ["from collections import Counter", "from pathlib import Path", ""]
    lines += ["import cupy", "import numpy as np"]
    return "\n".join(lines + ["from cuda import pathfinder"] * ("pathfinder." in build.compiled))


def _sleep(by_lane: bool) -> str:
    code = textwrap.fill(Delays(None, by_lane, MOST_CHANCE).code, 86)
    who = "lane" if by_lane else "warp"
    said = f"# Each {who} sleeps one time in four. That cannot change a correct kernel's result."
    return f'{said}\nSLEEP = """{code}"""'


def _differs(leeway: Leeway) -> str:
    values = "np.frombuffer(data, host.dtype)"
    return DIFFERS.format(
        values=f"np.sort({values})" if leeway.reorders else values,
        fraction=2 ** (-leeway.rounds / 2) if leeway.rounds else 0,
    )


def _inputs(given: ScriptArguments) -> Iterator[str]:
    yield "inputs = ["
    yield from (f"    {contents},  # {name}" for name, contents in given.buffers.items())
    yield "]"
    if given.variables:
        yield "variables = {"
        yield from (f"    {name!r}: {contents}," for name, contents in given.variables.items())
        yield "}"


def _outputs(requested: RequestedLaunch, given: ScriptArguments, may_hang: bool) -> Iterator[str]:
    (grid, block, shared), compiled = requested.launch, requested.call.kernel
    cooperates = ", enable_cooperative_groups=True" * ("%envreg" in compiled.function.text)
    yield "def outputs(ptx, name):"
    yield '    """Counts what launches leave in memory. All of them start from the same inputs."""'
    yield "    (SCRATCH / name).write_text(ptx)"
    yield f"    module, results = cupy.RawModule(path=str(SCRATCH / name){cooperates}), Counter()"
    yield f'    kernel = module.get_function(re.search(r"{entry_pattern(compiled)}", ptx)[1])'
    if shared + compiled.loaded().size_of("shared") > DEFAULT_SHARED:
        yield f"    kernel.max_dynamic_shared_size_bytes = {shared}"
    if may_hang:
        trap = 'extern "C" __global__ void trap() { __trap(); }'
        yield "    # This is loaded now, because loading waits for a kernel that has hung."
        yield f'    trap = cupy.RawKernel({trap!r}, "trap").kernel'
        yield "    beside = cupy.cuda.Stream(non_blocking=True)"
    yield "    for launch in range(LAUNCHES):"
    yield f"        on_gpu = [{', '.join(given.buffers)}] = [cupy.array(host) for host in inputs]"
    if given.variables:
        yield "        for symbol, host in variables.items():"
        yield "            memory = module.get_global(symbol)"
        yield "            on_gpu.append(cupy.ndarray(host.shape, host.dtype, memory))"
        yield "            on_gpu[-1].set(host)"
    if compiled.loaded().reads_shared_memory:
        yield "        word = np.uint32([0, 0xFFFFFFFF, 0x7B7B7B7B][launch % 3])"
        yield '        cupy.RawKernel(SPOIL, "spoil")((528,), (64,), (word,), shared_mem=49152)'
    dynamic = f", shared_mem={shared}" * bool(shared)
    yield f"        arguments = [{', '.join(given.arguments)}]"
    yield f"        kernel({grid}, {block}, tuple(arguments){dynamic})"
    if may_hang:
        yield "        wait(trap, beside)"
    yield "        results[tuple(array.get().tobytes() for array in on_gpu)] += 1"
    yield "    return results"
