"""Which emulated launches are safe to give to a real GPU."""

from contextlib import suppress

import numpy as np
import pytest

from hazardbook.check.inputs.source import Source
from hazardbook.cpu.emulation import CompiledKernel, Emulation, LaunchFailed
from hazardbook.cpu.vetting import LaunchVetter
from hazardbook.emulator.threads import Launch
from hazardbook.errors import CouldNotCheck
from hazardbook.gpu import compiler
from hazardbook.ir import ptx

RACE = "s[t] = t; int v = s[63 - t];"
UNPREDICTABLE = "may be used in an address or a branch"


def vetted(*bodies):
    """Launches each as a kernel of 64 threads, on the same two arrays of 64 zeros."""
    emulation = Emulation(observers=[vetter := LaunchVetter()], max_instructions=5000)
    arrays = [emulation.device.memory.allocate(256).start for _ in "ab"]
    for body in bodies:
        source = 'extern "C" __global__ void k(int* a, int* b) {'
        source += f"__shared__ int s[64]; int t = threadIdx.x; {body} }}"
        module = ptx.parse(compiler.ptx(source, "sm_90"))
        kernel = CompiledKernel(module, module.functions["k"], Source("k.cu", []))
        with suppress(LaunchFailed, CouldNotCheck):
            emulation.launch(kernel, Launch((1, 1, 1), (64, 1, 1)), [*map(bytes, np.c_[arrays])])
    return vetter, emulation.result.findings


@pytest.mark.parametrize(
    ("bodies", "danger"),
    [
        ([f"{RACE} a[t] = v;"], ""),
        ([f"{RACE} a[b[t] + t] = __shfl_xor_sync(~0u, v, 1);"], ""),
        (["a[t] = s[t];"], ""),
        ([f"{RACE} a[t] = v > 9 ? atan2f(v, 3) : powf(v, 1.5f);"], ""),
        ([f"{RACE} a[int(v > 9 ? atan2f(v, 3) : powf(v, 0.5f))] = 1;"], UNPREDICTABLE),
        ([f"{RACE} if (v > 9) __syncwarp();"], UNPREDICTABLE),
        ([f"{RACE} if (v > 99) a[t + 64] = 1;"], UNPREDICTABLE),
        (["b[0] += t;"], ""),
        ([f"{RACE} a[v] = 1;"], UNPREDICTABLE),
        ([f"{RACE} for (int i = 0; i < v; i++) atomicAdd(a, i);"], UNPREDICTABLE),
        ([f"{RACE} a[t] = v;", "b[a[t]] = 1;"], UNPREDICTABLE),
        (["a[0] = t; __syncthreads(); atomicAdd(b + a[t], 1);"], UNPREDICTABLE),
        (["atomicAdd(a + s[t], 1);"], UNPREDICTABLE),
        (["a[t + 1] = 1;"], "out-of-bounds"),
        (["if (t < 5) __syncthreads(); else { a[t] = 1; __syncthreads(); b[t] = 1; }"], "barrier"),
        (["a[t] = __shfl_sync(1, t, 0);"], "warp-mask"),
        (["if (t == 3) __trap();"], "trap"),
        (["for (unsigned i = 1; i; i += 2) atomicAdd(a, i);"], "endless loop"),
    ],
)
def test_only_wrong_data_is_safe(bodies, danger):
    vetter, findings = vetted(*bodies)
    said = vetter.danger(findings)
    assert danger in said if danger else findings and not said


def test_a_kernel_that_polls_global_memory_may_wait_for_another_block():
    assert [*vetted("while (atomicAdd(a, 0) != 0);")[0].launches().values()] == [True]
    adds = "for (int i = 0; i < b[0] + 3; i++) atomicAdd(a, i);"
    assert vetted(adds)[0].launches() == {"a grid of 1 with blocks of 64": False}
