"""Make a race go wrong on a GPU, with short sleeps in the kernel's PTX. See docs/shake.md."""

from hazardbook.shake.from_python import run

__all__ = ["run"]
