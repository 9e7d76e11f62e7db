"""Writing the script that shows one finding on a GPU, and needs nothing of hazardbook."""

import io
import keyword
import math
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path, PurePath

import numpy as np

from hazardbook.check import names
from hazardbook.check.findings import Finding
from hazardbook.check.launches.argument_syntax import RandomFill
from hazardbook.check.launches.encoding import ArrayArgument
from hazardbook.check.launches.source_types import FLOATS, SourceType
from hazardbook.cpu.buffers import RequestedBuffer
from hazardbook.cpu.requested import RequestedLaunch
from hazardbook.cpu.variation import Leeway
from hazardbook.cpu.vetting import SPOILED_SPACE
from hazardbook.emulator.runtime import DEFAULT_SHARED
from hazardbook.errors import CouldNotCheck
from hazardbook.reproducers.inputs import Array, KernelInputs, Number
from hazardbook.reproducers.script_builds import ScriptBuild, entry_pattern
from hazardbook.shake.delays import Delays
from hazardbook.shake.jobs import variables_of
from hazardbook.shake.rounds import MOST_CHANCE

SCRIPT = "reproduce.py"
RANDOM = '''
def random(seed, length, low, high, dtype):
    """From low up to high. These are the very numbers that were tried in the emulator."""
    words = np.random.PCG64(seed).random_raw(length)
    if np.issubdtype(dtype, np.integer):
        return ((words % np.uint64(high - low)).astype(np.int64) + low).astype(dtype)
    bits = np.finfo(dtype).nmant + 1
    fractions = (words >> np.uint64(64 - bits)) * 2.0**-bits
    return (low * (1 - fractions) + high * fractions).astype(dtype)
'''
BY_VALUE = """
def by_value(layout, *members):
    data = struct.pack(layout, *members)
    return np.frombuffer(data, f"V{len(data)}")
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
MAIN = """
ptx = compiled()
plain = outputs(ptx, "plain.ptx")
usual = Counter(tuple(array.tobytes() for array in each) for each in plain).most_common(1)[0][0]
rounds = {{"As it is": plain{delayed}}}
changed = {{name: sum(any(map(differs, o, usual)) for o in rounds[name]) for name in rounds}}
print("On", cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())
for name, count in changed.items():
    print(f"{{name}}, the output changed in {{count}} of {{LAUNCHES}} launches.")
sys.exit(any(changed.values()))
"""
# The names that the script uses itself, which an array cannot have.
TAKEN = re.compile(
    "cupy|np|re|struct|random|by_value|wait|ptx|name|module|kernel|launch|results|trap|beside|inputs"
    "|variables|host|symbol|memory|word|on_gpu|arguments|array|range|tuple|str|float|[A-Z_]+"
)
STRUCT_LETTERS = {
    "float": "  e f   d",
    "signed": " bh i   q",
    "unsigned": " BH I   Q",
    "bool": " ?",
}


class ScriptWriter:
    """`danger` says why the launch may hang or fault a GPU, if it may."""

    def __init__(
        self, requested: RequestedLaunch, finding: Finding, build: ScriptBuild, danger: str
    ) -> None:
        self._requested, self._finding, self._build, self._danger = (
            requested,
            finding,
            build,
            danger,
        )
        self._call, self._kernel = requested.call, requested.call.kernel.loaded()
        self._files = dict(build.files)
        self._names: dict[int, str] = {}  # of the buffers, by their addresses
        if any(not isinstance(pointer.holder, int) for pointer in self._call.pointers):
            raise CouldNotCheck("a launch that puts a pointer in a variable cannot be exported")
        for name, address in self._call.addresses.items():
            own = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_") or "array"
            while TAKEN.fullmatch(own) or keyword.iskeyword(own) or own in self._names.values():
                own = f"{own.lower()}_"
            self._names[address] = own

    def files(self) -> dict[str, bytes]:
        """The script, and any data or PTX that it reads."""
        is_a_race = SPOILED_SPACE.get(self._finding.rule) and "race" in self._finding.rule
        body = [*self._outputs()]
        data = "\n".join([*self._inputs()])
        functions = [self._build.compiled, self._build.with_sleeps * bool(is_a_race)]
        functions += [RANDOM * ("random(" in data), BY_VALUE * ("by_value(" in "".join(body))]
        functions += [WAIT * bool(self._danger), "\n".join(body), self._differs()]
        constants = [c for c in self._build.constants if is_a_race or not c.startswith("LINES")]
        constants += ["LAUNCHES = 100", "SCRATCH = Path(tempfile.mkdtemp())"]
        constants += [self._sleep()] * bool(is_a_race) + [SPOIL.strip()] * self._has_shared
        delayed = ', "With sleeps": outputs(with_sleeps(ptx), "delayed.ptx")' * bool(is_a_race)
        main = MAIN.format(delayed=delayed).strip()
        code = [self._guard(), "\n".join(constants), *functions, f"{data}\n{main}"]
        code = [part.strip() for part in code if part]
        text = "\n\n\n".join([f"{self._heading()}\n\n{self._imports(''.join(code))}", *code])
        return {SCRIPT: f"{text}\n".encode(), **self._files}

    @property
    def _has_shared(self) -> bool:
        return self._kernel.reads_shared_memory

    def _heading(self) -> str:
        found, build = self._finding, self._build
        place = PurePath(found.file).name + f":{found.line}" * bool(found.line)
        where = "in the project's top folder" if build.reads_the_project else "anywhere"
        said = f"Shows the {found.rule} in {names.short(found.kernel)}, at {place}."
        how = f"Run it {where}. It needs {build.needs}. Its status is 1 if the kernel went wrong."
        safe = (re.sub(r'[\\"]', "?", ascii(each)[1:-1]) for each in (said, how))
        return '"""' + "\n\n".join(textwrap.fill(each, 96) for each in safe) + '\n"""'

    def _imports(self, code: str) -> str:
        plain = [
            f"import {m}"
            for m in ("re", "struct", "sys", "tempfile", "time")
            if re.search(rf"\b{m}\.\w", code)
        ]
        own = sorted([*plain, *(each for each in self._build.imports if each.startswith("import"))])
        others = [each for each in self._build.imports if each.startswith("from")]
        standard = [*own, "from collections import Counter", "from pathlib import Path"]
        return "\n".join([*standard, "", "import cupy", "import numpy as np", *others])

    def _guard(self) -> str:
        said = (
            "This launch can hang or fault a GPU. To make it on a card of your own, pass --faults."
        )
        return f'if "--faults" not in sys.argv:\n    print("{said}")\n    sys.exit(2)' * bool(
            self._danger
        )

    def _sleep(self) -> str:
        by_lane = self._finding.needs_volta
        code = textwrap.fill(Delays(None, by_lane, MOST_CHANCE).code, 90)
        who = "lane" if by_lane else "warp"
        said = f"# Each {who} sleeps one time in four. A correct kernel cannot notice that."
        return f'{said}\nSLEEP = """{code}"""'

    def _inputs(self) -> Iterator[str]:
        yield "inputs = ["
        for address, name in self._names.items():
            yield f"    {self._contents(self._requested.buffers[address], name)},  # {name}"
        yield "]"
        if variables := variables_of(self._call):
            yield "variables = {"
            for variable in variables:
                value = self._call.variables.get(variable)
                if isinstance(value, ArrayArgument):
                    data = self._contents(
                        self._requested.buffers[value.address], f"variable_{variable.size}"
                    )
                else:
                    held = self._call.emulation.device.variable(self._kernel.module, variable).data
                    held = held[: variable.size]
                    data = (
                        f"np.array({held.tolist()}, np.uint8)"
                        if held.any()
                        else f"np.zeros({variable.size}, np.uint8)"
                    )
                yield f"    {variable.name!r}: {data},"
            yield "}"

    def _contents(self, buffer: RequestedBuffer, name: str) -> str:
        fill, type = buffer.request.fill, buffer.argument.element
        length, dtype = buffer.argument.size // type.size, f"np.{np.dtype(type.dtype).name}"
        is_plain = type.kind in ("float", "signed", "unsigned") and not isinstance(fill, Path)
        if is_plain and isinstance(fill, RandomFill) and fill.high - fill.low < 2**63:
            return f"random({buffer.seed}, {length}, {fill.low}, {fill.high}, {dtype})"
        if is_plain and fill == "iota":
            return f"np.arange({length}).astype({dtype})"
        if is_plain and isinstance(fill, list) and all(map(math.isfinite, fill)):
            return f"np.resize(np.array({fill}, {dtype}), {length})"
        if fill == 0 and not isinstance(fill, RandomFill):
            return f"np.zeros({length}, {dtype})"
        if is_plain and isinstance(fill, int | float) and math.isfinite(fill):
            return f"np.full({length}, {fill}, {dtype})"
        np.save(stored := io.BytesIO(), buffer.contents().reshape(-1))
        self._files[file := f"{name}_{len(self._files)}.npy"] = stored.getvalue()
        return f"np.load(Path(__file__).with_name({file!r}))"

    def _outputs(self) -> Iterator[str]:
        (grid, block, shared), arrays = self._requested.launch, ", ".join(self._names.values())
        has_variables = bool(variables_of(self._call))
        cooperates = ", enable_cooperative_groups=True" * ("%envreg" in self._kernel.function.text)
        yield "def outputs(ptx, name):"
        yield '    """What each launch leaves in memory. All of them start from the same inputs."""'
        yield "    (SCRATCH / name).write_text(ptx)"
        yield f"    module, results = cupy.RawModule(path=str(SCRATCH / name){cooperates}), []"
        pattern = entry_pattern(self._call.kernel)
        yield f'    kernel = module.get_function(re.search(r"{pattern}", ptx)[1])'
        if shared + self._kernel.size_of("shared") > DEFAULT_SHARED:
            yield f"    kernel.max_dynamic_shared_size_bytes = {shared}"
        if self._danger:
            trap = 'extern "C" __global__ void trap() { __trap(); }'
            yield "    # This is loaded now, because loading waits for a kernel that has hung."
            yield f"    trap = cupy.RawKernel({trap!r}, 'trap').kernel"
            yield "    beside = cupy.cuda.Stream(non_blocking=True)"
        yield "    for launch in range(LAUNCHES):"
        yield f"        on_gpu = [{arrays}] = [cupy.array(host) for host in inputs]"
        if has_variables:
            yield "        for symbol, host in variables.items():"
            yield "            memory = module.get_global(symbol)"
            yield "            on_gpu.append(cupy.ndarray(host.shape, host.dtype, memory))"
            yield "            on_gpu[-1].set(host)"
        if self._has_shared:
            yield "        word = np.uint32([0, 0xFFFFFFFF, 0x7B7B7B7B][launch % 3])"
            yield '        cupy.RawKernel(SPOIL, "spoil")((528,), (64,), (word,), shared_mem=49152)'
        arguments, more = ", ".join(self._arguments()), f", shared_mem={shared}" * bool(shared)
        yield f"        arguments = [{arguments}]"
        yield f"        kernel({grid}, {block}, tuple(arguments){more})"
        yield from ["        wait(trap, beside)"] * bool(self._danger)
        yield "        results.append([array.get() for array in on_gpu])"
        yield "    return results"

    def _arguments(self) -> Iterator[str]:
        call = self._call
        inputs = KernelInputs(self._kernel, call.parameters, call.declarations)
        pointers = {(holder, at): self._names[address] for holder, at, address in call.pointers}
        for index, (parameter, data) in enumerate(
            zip(inputs.parameters, self._requested.encoded, strict=True)
        ):
            given = {at: name for (holder, at), name in pointers.items() if holder == index}
            if parameter.kind in ("struct", "union", "opaque"):
                yield _structure(data, given, parameter.members)
            elif given:
                yield given[0]
            elif isinstance(number := parameter.members[0], Number):
                yield f"np.{number.type.dtype.type.__name__}({_literal(data, number.type)})"
            else:
                yield "None"

    def _differs(self) -> str:
        leeway = Leeway.of(self._kernel.code)
        lines = ["def differs(array, usual):"]
        if leeway == Leeway():
            return "\n".join([*lines, "    return array.tobytes() != usual"])
        lines.append(
            '    """The order of atomics may vary, so what that alone can cause does not count."""'
        )
        lines.append("    usual = np.frombuffer(usual, array.dtype)")
        lines += ["    array, usual = np.sort(array), np.sort(usual)"] * leeway.reorders
        share = 2 ** (-leeway.rounds / 2) if leeway.rounds else 0
        lines.append('    if array.dtype.kind != "f":')
        lines.append("        return not np.array_equal(array, usual)")
        lines.append(
            f"    tolerance = {share:.2g} * np.abs(usual[np.isfinite(usual)]).max(initial=0)"
        )
        lines.append("    return not np.allclose(array, usual, 0, tolerance, equal_nan=True)")
        return "\n".join(lines)


def _structure(data: bytes, pointers: dict[int, str], members: list[Number | Array]) -> str:
    numbers = {each.field[1]: each.type for each in members if isinstance(each, Number)}
    layout, values, at = "<", [], 0
    while at < len(data):
        type, size = numbers.get(at), 1
        if at in pointers:
            layout, size = layout + "Q", 8
            values.append(f"{pointers[at]}.data.ptr")
        elif (
            type
            and any(own := data[at : at + type.size])
            and not pointers.keys() & range(at, at + type.size)
        ):
            layout, size = layout + STRUCT_LETTERS.get(type.kind, " BH")[type.size], type.size
            values.append(_literal(own, type))
        elif data[at]:
            layout += "B"
            values.append(str(data[at]))
        else:
            layout += "x"
        at += size
    layout = re.sub("xx+", lambda padding: f"{len(padding[0])}x", layout)
    return f"by_value({', '.join([repr(layout), *values])})"


def _literal(data: bytes, type: SourceType) -> str:
    """A bfloat16 is written as its bits, since NumPy has no such type."""
    value = np.frombuffer(data, type.dtype)[0]
    return f'float("{value}")' if type.kind in FLOATS and not np.isfinite(value) else str(value)
