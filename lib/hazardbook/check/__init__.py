"""Find bugs in anyone's kernels, by reading their PTX."""

from hazardbook.check.run import check

__all__ = ["check"]
