"""Running a cell's function on the GPU, with a last check before each of its launches."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest.mock import patch

import cupy

from hazardbook.cpu.vetting import shape_of
from hazardbook.emulator.threads import Launch, as_shape
from hazardbook.gpu import rig
from hazardbook.gpu.observing import Row
from hazardbook.imports import when_imported
from hazardbook.lab.try_it import cell
from hazardbook.lab.try_it.cell import CellFunction
from hazardbook.lab.try_it.watchdog import watchdog

TRAP = 'extern "C" __global__ void trap() { __trap(); }'


class NotLaunched(BaseException):
    """Stops the reader's code before a launch. `except Exception` in that code must not hide it."""


@dataclass
class LaunchGuard:
    """Holds the launches on the GPU to those that the emulator has tried."""

    emulated: Mapping[str, bool] | None  # as in `EmulatedRun.launches`; None allows any launch
    overlapping: bool  # whether launches may overlap, and may go beyond what the emulator could run
    shared_fill: int | None

    def run(self, launch: Launch, per_sm: Callable[[], int], start: Callable[[], object]) -> None:
        """`per_sm` gives the number of the launch's blocks that fit on one SM at once."""
        shape = shape_of(launch)
        if self.emulated is not None:
            if shape not in self.emulated and not self.overlapping:
                raise NotLaunched(f"on the GPU it asks for {shape}, which the emulator did not try")
            # With every block resident, the order in which the card starts them cannot matter.
            if self.emulated.get(shape) and launch.blocks > (room := per_sm() * _sms()):
                raise NotLaunched(
                    f"its {launch.blocks:,} blocks may wait for each other, and only {room:,} fit "
                    "on this GPU at once"
                )
        if self.overlapping:
            start()
            return
        # One launch at a time, as in the emulator, which sees no race between two launches.
        _wait_for_gpu()
        if self.shared_fill is not None:
            rig.fill_shared(self.shared_fill & 0xFFFFFFFF)
            _wait_for_gpu()
        start()
        _wait_for_gpu()


def start_the_compilers(with_numba: bool) -> None:
    """Starting the driver and each compiler takes up to a second, and puts no work on the card."""
    with suppress(Exception):  # the cell then meets the same error, and shows it
        rig.assemble(rig.ptx(TRAP, arch := rig.arch()), arch)
        if with_numba:
            from numba import cuda

            cuda.compile_ptx(lambda: None, (), cc=divmod(int(arch.removeprefix("sm_")), 10))


def row_from_gpu(function: CellFunction, point: Row, guard: LaunchGuard) -> Row:
    # All that a trap needs is loaded now, because loading waits for a kernel that has hung.
    kernel = rig.load(rig.ptx(TRAP, rig.arch()))["trap"]
    stream = cupy.cuda.Stream(non_blocking=True)

    def trap() -> None:
        cupy.cuda.Device().use()  # the watchdog's thread has no context yet
        kernel((1,), (1,), (), stream=stream)

    with cell.capturing_output() as printed, watchdog(_wait_for_gpu, trap) as stalls:
        try:
            with _guarding(guard):
                row = function.call(point)
        except NotLaunched as why:
            row = {"outcome": "skipped", "detail": str(why)}
        except Exception as error:
            error.add_note(f"Before that, it printed:\n{printed()}" * bool(printed()))
            raise
        finally:
            try:
                _wait_for_gpu()
            finally:
                if stalls:
                    raise rig.Stalled(stalls[0])
        return row | {"printed": printed()}


def _wait_for_gpu() -> None:
    cupy.cuda.Device().synchronize()


def _sms() -> int:
    return int(cupy.cuda.Device().attributes["MultiProcessorCount"])


@contextmanager
def _guarding(guard: LaunchGuard) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(_guarding_cupy(guard))
        stack.enter_context(
            when_imported("numba.cuda", lambda: stack.enter_context(_guarding_numba(guard)))
        )
        yield


def _guarding_numba(guard: LaunchGuard) -> Any:
    compiled = sys.modules["numba.cuda.dispatcher"]._Kernel
    usual = compiled.launch

    def launch(
        kernel: Any, args: Any, griddim: Any, blockdim: Any, stream: Any = 0, sharedmem: int = 0
    ) -> None:
        shape = Launch(as_shape(griddim), as_shape(blockdim), int(sharedmem))
        guard.run(
            shape,
            lambda: (
                kernel.max_cooperative_grid_blocks(shape.threads_per_block, sharedmem) // _sms()
            ),
            partial(usual, kernel, args, griddim, blockdim, stream, sharedmem),
        )

    return patch.object(compiled, "launch", launch)


def _guarding_cupy(guard: LaunchGuard) -> Any:
    """CuPy's classes are compiled, so they cannot be changed. These two take their places."""
    usual_kernel = cupy.RawKernel

    class RawKernel:
        def __init__(self, *arguments: Any, _made: Any = None, **options: Any) -> None:
            vars(self)["_made"] = _made or usual_kernel(*arguments, **options)

        def __getattr__(self, name: str) -> Any:
            return getattr(self._made, name)

        def __setattr__(self, name: str, value: Any) -> None:
            setattr(self._made, name, value)

        def __call__(self, grid: Any, block: Any, args: Any, **options: Any) -> None:
            shape = Launch(as_shape(grid), as_shape(block), int(options.get("shared_mem", 0)))
            function = self._made.kernel  # this compiles and loads it
            occupancy = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor
            guard.run(
                shape,
                partial(occupancy, function.ptr, shape.threads_per_block, shape.shared_bytes),
                partial(self._made, grid, block, args, **options),
            )

    class RawModule(cupy.RawModule):  # type: ignore[misc]
        def get_function(self, name: str) -> RawKernel:
            return RawKernel(_made=super().get_function(name))

    return patch.multiple(cupy, RawKernel=RawKernel, RawModule=RawModule)
