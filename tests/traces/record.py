"""Record the logs that the detectors are tested on. Needs a GPU, and the library that is named.

python tests/traces/record.py cupy|torch|jax|transformers|pyscf [FOLDER]
"""

import importlib
import json
import lzma
import sys
from pathlib import Path

from hazardbook.streams.events import BufferAccess, Call, GraphNode, MemoryBlock, Stream, Work
from hazardbook.streams.judge_client import judged


def anonymous(entry):
    """A call or a node, without the folders of this machine."""
    work = entry.work and entry.work._replace(file="/".join(Path(entry.work.file).parts[-2:]))
    nodes = {"nodes": list(map(anonymous, entry.nodes))} if isinstance(entry, Call) else {}
    return entry._replace(work=work, **nodes)


def recorded(program):
    with judged(data=True, keeps_log=True) as results:
        program()
    return list(map(anonymous, results().log))


def replayed(log):
    """The calls of a stored log."""

    def accesses(listed):
        return tuple(BufferAccess(*each) for each in listed)

    for call in (Call(*fields) for fields in log):
        yield call._replace(
            stream=Stream(*call.stream),
            work=call.work and Work(*call.work),
            accesses=accesses(call.accesses),
            block=call.block and MemoryBlock(*call.block),
            nodes=tuple(
                GraphNode(id, Work(*work), tuple(after), accesses(its))
                for id, work, after, its in call.nodes
            ),
        )


if __name__ == "__main__":
    library, folder = sys.argv[1], Path(sys.argv[2]) if sys.argv[2:] else Path(__file__).parent
    programs = importlib.import_module(f"{library}_programs").PROGRAMS
    logs = {title: recorded(program) for title, program in programs.items()}
    (folder / f"{library}.json.xz").write_bytes(lzma.compress(json.dumps(logs).encode()))
