"""Uniformity analysis: which values and branches are the same in all the threads of a block.

A value is uniform if every thread has the same one, and divergent otherwise.
"""

from hazardbook.check.analyses.uniformity.branches import Uniformity
from hazardbook.check.analyses.uniformity.thread_layout import ThreadLayout

__all__ = ["ThreadLayout", "Uniformity"]
