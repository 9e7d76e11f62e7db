"""What each extra installs, from a wheel and from a git URL. Needs no GPU, and a package index.

With --measure the figures are measured again, from the last commit. Otherwise only
docs/installing.md is filled in. Each install is made outside the checkout, and must then work.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from recording import record, recorded, table

BENCHMARK, PAGE = "installs", Path("docs/installing.md")
KERNEL = "__global__ void k(int* out) { out[threadIdx.x] = 1; }"
# What each install must be able to do. The empty name stands for no extra.
COMMANDS = {
    "": "hazardbook --version",
    "check": "hazardbook check k.cu && hazardbook run k.cu --grid 1 --block 8 --args 'int[8]'",
    "trace-cu13": "python -c 'import hazardbook.streams.capture.native as n; n.recorder()'",
    "book": "hazardbook reproduce stale-shared",
    "cu12": "hazardbook check k.cu && uv pip install -q nvidia-cutlass-dsl==4.4.2 "
    "&& python -c 'import cutlass.cute'",
}


def uv(*arguments: object) -> str:
    return subprocess.check_output([sys.executable, "-m", "uv", *map(str, arguments)], text=True)


def installed(extra: str, source: str) -> dict[str, int]:
    with tempfile.TemporaryDirectory() as name:
        folder, needed = Path(name), f"hazardbook{f'[{extra}]' * bool(extra)} @ {source}"
        uv("venv", "-q", "--python", sys.executable, venv := folder / "venv")
        uv("pip", "install", "-q", "--python", venv, "--constraint", "constraints.txt", needed)
        packages = len(uv("pip", "freeze", "-q", "--python", venv).splitlines())
        size = sum(file.stat().st_size for file in venv.rglob("*") if not file.is_symlink())
        (folder / "k.cu").write_text(KERNEL)
        path = f"{venv}/bin:{Path(sys.executable).parent}:/usr/bin:/bin"
        env = os.environ | {"PATH": path, "PYTHONPATH": "", "VIRTUAL_ENV": str(venv)}
        subprocess.run(COMMANDS[extra], shell=True, cwd=folder, env=env, check=True)
    return {"packages": packages, "megabytes": round(size / 1e6)}


def measured() -> dict[str, dict[str, dict[str, int]]]:
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["git", "clone", "-q", ".", f"{folder}/clone"], check=True)
        uv("build", "-q", "--wheel", "--out-dir", folder, f"{folder}/clone")
        (wheel,) = Path(folder).glob("*.whl")
        sources = {"wheel": wheel.as_uri(), "git": f"git+file://localhost{folder}/clone@{commit}"}
        return {e: {kind: installed(e, url) for kind, url in sources.items()} for e in COMMANDS}


if __name__ == "__main__":
    from hazardbook.reports.publish import fill

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measure", action="store_true")
    if parser.parse_args().measure:
        record(BENCHMARK, measured())
    (stored,) = recorded(BENCHMARK).values()
    rows = [
        [f"`{extra}`" if extra else "none"]
        + [f"{each['packages']} packages, {each['megabytes']:,} MB" for each in sources.values()]
        for extra, sources in stored.items()
    ]
    method = (
        "\n`benchmarks/installs.py` made each install in an empty environment, and then used it.\n"
    )
    fill(
        PAGE,
        "make report: installs",
        table(["Extra", "From a wheel", "From a git URL"], rows) + method,
    )
