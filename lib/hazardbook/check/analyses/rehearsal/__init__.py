"""Running one block of a kernel on the CPU, to find witnesses of what goes wrong in it."""

from hazardbook.check.analyses.rehearsal.trial import Cast, find_casts
from hazardbook.check.analyses.rehearsal.weighing import Rehearsal, Witness, rehearse

__all__ = ["Cast", "Rehearsal", "Witness", "find_casts", "rehearse"]
