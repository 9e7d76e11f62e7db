"""A check for results that depend on what memory held before."""

from hazardbook.errors import CouldNotCheck
from hazardbook.memory.poisoning import poison

__all__ = ["CouldNotCheck", "poison"]
