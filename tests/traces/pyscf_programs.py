"""GPU4PySCF 1.8.1's set-up, once it is warm.

Some of its races are on indices, and can fault on a busy card. Following data keeps it in order.
"""

import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "kernels/streams"))
import trials

trials.set_up_in("legacy", **trials.WATER)


def set_up(stream, fenced=False):
    with trials.fencing(lambda *_: True) if fenced else nullcontext():
        trials.set_up_in(stream, **trials.WATER)


PROGRAMS = {
    "race reuse: GPU4PySCF": partial(set_up, "non-blocking"),
    "sound: GPU4PySCF on a blocking stream": partial(set_up, "blocking"),
    "sound: GPU4PySCF with fences": partial(set_up, "non-blocking", fenced=True),
}
