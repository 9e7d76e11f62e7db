"""Getting the launches in a file's host code: from the right preprocessing, and from the cache."""

import hashlib
import re

from hazardbook.check.cache import CheckCache, own_code
from hazardbook.check.inputs.host.launches import HostLaunches
from hazardbook.check.inputs.host.own_code import OwnCode
from hazardbook.check.inputs.nvcc import HOST, NvccFile
from hazardbook.check.inputs.source import Source

CHEVRONS = re.compile(rb"<<\s*<")


def read_launches_in(source: Source, file: NvccFile, cache: CheckCache) -> HostLaunches | None:
    """None if the host code cannot be had."""
    on_device = [file.preprocess(module.arch) for module in source.modules]
    summary = file.preprocess(HOST) if on_device[0].host_may_differ else on_device[0]
    if summary.error or any(_sites(each.own) - _sites(summary.own) for each in on_device):
        return None  # in the second case, kernels launch kernels on some architectures only
    symbols = sorted(source.compiled)
    key = (
        "launches",
        own_code(),
        hashlib.sha256(summary.own.compressed).digest(),
        summary.own.runs,
        symbols,
    )
    if (launches := cache.recall(*key)) is None:
        from hazardbook.check.inputs.host import sites  # only now, since it loads a parser

        cache.keep(launches := sites.read(summary.own, symbols), *key)
    assert isinstance(launches, HostLaunches)
    return launches


def _sites(code: OwnCode) -> set[str]:
    lines = enumerate(code.text.split(b"\n"))
    return {code.place(row) for row, line in lines if b"<<" in line and CHEVRONS.search(line)}
