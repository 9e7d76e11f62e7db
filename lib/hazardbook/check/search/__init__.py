"""The launch search: running a kernel in the emulator with trial launches, to find a bad one.

`check` seldom knows all of how a kernel is launched. So it guesses at the rest, runs one block of
each launch, and keeps track of how far each fault that it sees depends on those guesses.
"""

from hazardbook.check.search.all_shapes import SearchResult, search
from hazardbook.check.search.certainty import Witness
from hazardbook.check.search.one_shape import Participants, find_participants

__all__ = ["Participants", "SearchResult", "Witness", "find_participants", "search"]
