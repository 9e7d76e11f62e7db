"""Record GPU4PySCF's set-up for the ordering tests. Needs a GPU and GPU4PySCF 1.8.1."""

import gzip
import json
import sys
from contextlib import nullcontext
from pathlib import Path

from hazardbook.streams import api, cupti, decode

HERE = Path(__file__).parent


def record(trials, name):
    decoder, calls = decode.Decoder(), []

    def keep(function, data):
        for call in decoder.calls(function, data) if data.returning else []:
            if call.work:  # without the folders of this machine
                file = trials.dft.site(call.work.file, 0).removesuffix(":0")
                call = call._replace(work=call.work._replace(file=file))
            calls.append(call)

    fences = trials.fencing(lambda *_: True) if name == "fenced" else nullcontext()
    with cupti.subscribed(api.describe, keep), fences:
        trials.set_up_in("blocking" if name == "blocking" else "non-blocking", **trials.WATER)
    (HERE / f"{name}.json.gz").write_bytes(gzip.compress(json.dumps(calls).encode(), mtime=0))


if __name__ == "__main__":
    sys.path.insert(0, str(HERE.parents[1] / "kernels/streams"))
    import trials

    decode.GO_BETWEENS.add("__main__")  # or every call's Python line would be our callback's

    trials.set_up_in("legacy", **trials.WATER)
    for name in ("non-blocking", "blocking", "fenced"):
        record(trials, name)
