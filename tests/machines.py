"""Machines that readers have, and a fixture that makes this process believe in one.

    from machines import MACHINES, believe  # noqa: F401

    def test_something(believe):
        believe(MACHINES["T4 in Colab"])

The targets were read from the wheels of NVRTC, nvdisasm, GPU4PySCF 1.8.1 and PyTorch 2.14.
Those of the CUDA 12 PyTorch are made up to match.
"""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest

from hazardbook.gpu import driver, installed, machine
from hazardbook.gpu.driver import Driver, Gpu
from hazardbook.gpu.installed import Build


def sm(*numbers):
    return tuple(f"sm_{number}" for number in numbers)


CU12 = Build((12, 9), sm(50, 52, 60, 61, 70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 103, 120, 121))
CU13 = Build((13, 0), sm(75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121))
NVDISASM = sm(75, 80, 86, 87, 88, 89, 90, 100, 101, 103, 107, 110, 120, 121)
TORCH_CU12 = Build((12, 8), sm(70, 75, 80, 86, 90, 100, 120))
TORCH_CU13 = Build((13, 0), sm(75, 80, 86, 90, 100, 120))
# libgvhf_rys.so: the code that is loaded has no PTX, and the code that is only for linking has.
GPU4PYSCF = {
    12: {frozenset(sm(70, 80, 90)), frozenset([*sm(70, 80, 90), "compute_80"])},
    13: {frozenset(sm(80, 90, 120)), frozenset([*sm(80, 90, 120), "compute_80"])},
}
CUDA_OF_DRIVER = {470: (11, 4), 535: (12, 2), 550: (12, 4), 570: (12, 8), 580: (13, 0)}


@dataclass(frozen=True)
class Machine:
    """It has what `make` installs, and only the programs that are named."""

    gpu: Gpu | None
    driver: int | None = 580
    stack: Build | None = CU12
    torch: Build | str | None = None  # or "cpu"
    aarch64: bool = False
    programs: tuple[str, ...] = ()
    exclusive: bool = False

    def modules(self):
        wanted = {
            "cupy numba numba_cuda cutlass_library": self.stack,
            "nvidia.cuda_nvcc": self.stack and self.stack.cuda[0] == 12,
            "pyscf": self.stack and self.gpu,
            "gpu4pyscf": self.stack and self.gpu and not self.aarch64,
            "torch": self.torch,
        }
        return " ".join(names for names, present in wanted.items() if present).split()


def card(name, sm, sm_count, gib):
    return Gpu(name, sm, sm_count, gib * 2**30)


V100 = Machine(card("Tesla V100-SXM2-16GB", 70, 80, 16))
A100 = Machine(card("NVIDIA A100-SXM4-40GB", 80, 108, 40), driver=535)
H100 = Machine(
    card("NVIDIA H100 80GB HBM3", 90, 132, 80),
    stack=CU13,
    torch=TORCH_CU13,
    programs=("compute-sanitizer",),
)
B200 = Machine(card("NVIDIA B200", 100, 148, 180))
RTX_5090 = Machine(card("NVIDIA GeForce RTX 5090", 120, 170, 32))

MACHINES = {
    "P100": Machine(card("Tesla P100-PCIE-16GB", 60, 56, 16), driver=550),
    "V100": V100,
    "V100 with CUDA 13": replace(V100, stack=CU13, torch=TORCH_CU13),
    "T4 in Colab": Machine(
        card("Tesla T4", 75, 40, 15), 550, torch=TORCH_CU12, programs=("compute-sanitizer",)
    ),
    "A100 on driver 535": A100,
    "A100 on driver 535 with CUDA 13": replace(A100, stack=CU13, torch=TORCH_CU13),
    "A100 on driver 470": replace(A100, driver=470),
    "RTX 4090": Machine(card("NVIDIA GeForce RTX 4090", 89, 128, 24), 570, torch=TORCH_CU12),
    "H100": H100,
    "H100 with CPU-only PyTorch": replace(H100, torch="cpu"),
    "H100 in exclusive mode": replace(H100, exclusive=True),
    "H100 without the CUDA packages": replace(H100, stack=None, torch=None),
    "GH200": Machine(card("NVIDIA GH200 480GB", 90, 132, 96), stack=CU13, aarch64=True),
    "B200 with CUDA 12": B200,
    "B200 with CUDA 13": replace(B200, stack=CU13),
    "RTX 5090 with CUDA 12": RTX_5090,
    "RTX 5090 with CUDA 13": replace(RTX_5090, stack=CU13),
    "a card newer than CUDA": Machine(card("NVIDIA Next", 130, 200, 64), stack=CU13),
    "no GPU": Machine(None, driver=None),
}


@pytest.fixture
def believe(monkeypatch):
    """Replaces what is read from the driver and the disk. The reasoning in `machine` stays real."""

    def choose(it):
        major = it.stack and it.stack.cuda[0]
        release = f"{it.driver}.0" if it.gpu else "none"
        answers = {
            "has_module": lambda name: name in it.modules(),
            "has_library": lambda name: bool(it.gpu),
            "nvrtc": lambda: it.stack,
            "cupy_majors": lambda: [major] if major else [],
            "nvdisasm_targets": lambda: it.stack and NVDISASM,
            "torch": lambda: None if it.torch == "cpu" else it.torch,
            "fatbins": lambda library: GPU4PYSCF[major],
        }
        for name, answer in answers.items():
            monkeypatch.setattr(installed, name, answer)
        said = Driver(CUDA_OF_DRIVER.get(it.driver), it.gpu, it.exclusive)
        monkeypatch.setattr(driver, "ask", lambda: said)
        toolkit = "{}.{}".format(*it.stack.cuda) if it.stack else "none"
        monkeypatch.setattr(machine, "software", lambda: {"driver": release, "toolkit": toolkit})
        monkeypatch.setattr(machine, "shutil", SimpleNamespace(which=it.programs.__contains__))

    return choose
