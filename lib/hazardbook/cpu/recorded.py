"""`run --launches`: making the launches that `trace` recorded, on buffers of the recorded sizes."""

from contextlib import suppress
from pathlib import Path

from hazardbook.check.launches.argument_syntax import BufferRequest, RandomFill
from hazardbook.check.launches.choice import MOST_LAUNCHES, distinct, most_different
from hazardbook.check.launches.encoding import ArrayArgument
from hazardbook.check.launches.parameters import ListedKernel, types_of
from hazardbook.check.launches.recorded import RecordedLaunches
from hazardbook.check.launches.source_types import FLOATS, TYPES, VOID, SourceType
from hazardbook.check.names import short
from hazardbook.cpu.buffers import RequestedBuffer
from hazardbook.cpu.emulation import CompiledKernel, Emulation, LaunchFailed
from hazardbook.cpu.parameters import KernelCall
from hazardbook.cpu.programs import ARCH, CompiledProgram
from hazardbook.emulator.threads import Launch
from hazardbook.errors import BadInput, CouldNotCheck
from hazardbook.launches import POINTER, KnownLaunch

MADE_UP = (
    "a file of launches does not say what the buffers held, so floats were random in [0, 1) and "
    "all else was zero. A finding can be due to that, as when all indices in a table are zero"
)


def run_recorded(
    emulation: Emulation, program: CompiledProgram, name: str | None, file: str | Path, effort: int
) -> None:
    """Launches each of the program's kernels, or those of one name, as the file says."""
    recorded, source = RecordedLaunches(file), program.source.name
    listed = {
        k: ListedKernel(k.name, k.function.name, b"", types_of(k.function)) for k in program.kernels
    }
    recorded.match((each, ARCH) for each in listed.values())
    wanted = program.kernels if name is None else program.matching(name) or [program.kernel(name)]
    launches = {kernel: distinct(recorded.of(listed[kernel])) for kernel in wanted}
    if not (any(launches.values()) or recorded.misfits):
        raise BadInput(f"{file} has no launch of {name or f'a kernel in {source}'}")
    for misfit in recorded.misfits if name is None or not any(launches.values()) else ():
        emulation.refuse(misfit, source)
    for notice in recorded.notices():
        if notice not in emulation.result.not_run:
            emulation.notice(notice)
    for kernel, every in launches.items():
        chosen = most_different(every, MOST_LAUNCHES * effort)
        if not every:
            emulation.notice(f"{short(kernel.name)} was not run, since {file} has no launch for it")
        elif len(chosen) < len(every):
            how_many = f"only the {len(chosen):,} of {len(every):,} launches that differ most"
            emulation.notice(
                f"{short(kernel.name)}: {how_many} were run. --effort raises that number"
            )
        for launch in chosen:
            try:
                with suppress(LaunchFailed, CouldNotCheck):  # the result has both
                    _run(emulation, program, kernel, launch)
            except BadInput as reason:
                where = f" at {launch.place}" * bool(launch.place)
                emulation.refuse(
                    f"the launch of {short(kernel.name)}{where} was not run: {reason}", source
                )


def _run(
    emulation: Emulation, program: CompiledProgram, kernel: CompiledKernel, launch: KnownLaunch
) -> None:
    call = KernelCall(emulation, kernel, program.declarations)
    arguments = [each for each in launch.arguments if each]
    if not (launch.grid and launch.block and len(arguments) == len(call.parameters)):
        raise BadInput("the file must give its grid, its block and every argument")
    shape = Launch(launch.grid, launch.block, launch.shared or 0)
    shape.validate()
    buffers, encoded = dict[int, RequestedBuffer](), []
    try:
        for index, (value, pointers) in enumerate(arguments):
            members = {
                m.offset: m for m in call.parameters[index].type.scalars(call.name_of(index))
            }
            for at, number, offset in pointers:
                name, _, type = members.get(at) or (
                    f"the pointer at byte {at} of {call.name_of(index)}",
                    at,
                    VOID,
                )
                if number not in buffers:
                    request, seed = (
                        _request(launch.buffers[number], type),
                        (emulation.seed or 0, number),
                    )
                    buffers[number] = RequestedBuffer(request, emulation.device.memory, seed)
                    emulation.notice(MADE_UP)
                whole = buffers[number].argument
                array = ArrayArgument(
                    whole.address + offset, max(whole.size - offset, 0), whole.element
                )
                value = value[:at] + call.pointer(array, type, name) + value[at + POINTER :]
            encoded.append(value)
        call.launch(shape, encoded)
    finally:
        for buffer in buffers.values():
            buffer.free()


def _request(size: int, pointer: SourceType) -> BufferRequest:
    """A buffer of that many bytes, filled as `--args` fills one for such a pointer."""
    number = (pointer.element or VOID).only_number()
    if number and number.kind in FLOATS and size % number.size == 0:
        return BufferRequest(RandomFill(0, 1), number, (size // number.size,))
    return BufferRequest(0, TYPES["uchar"], (size,))
