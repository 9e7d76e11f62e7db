"""Device code to PTX with NVRTC, which needs no host compiler."""

import re

from hazardbook.check.inputs.flags import Flags
from hazardbook.check.inputs.source import MISSING
from hazardbook.errors import CompileError, CouldNotCheck
from hazardbook.gpu import installed

ALSO_FOR_NVRTC = re.compile(r"-(std|rdc|ftz|fmad|prec-\w+)=.*|--?(use_fast_math|restrict)")
BYTE_ORDER_MARK = re.compile(r"(.*)\(1\): error.*\n *\ufeff")


def ptx(text: str, name: str, flags: Flags, arch: str, *options: str) -> bytes:
    if not installed.nvrtc():
        raise CouldNotCheck(MISSING.format("NVRTC"))
    from cuda import pathfinder

    from hazardbook.gpu.compiler import BuildFailed, compile_afresh

    # nvcc's folder is last, since it can be that of a system toolkit of another version.
    toolkit = map(pathfinder.find_nvidia_header_directory, ("cccl", "cudart", "nvcc"))
    folders = [*(folder for _, folder in flags.folders), *filter(None, toolkit)]
    words = ["-lineinfo", "-default-device", *options, *flags.macros]
    words += [f"-I{folder}" for folder in folders] + [f"-include={h}" for h in flags.headers]
    words += filter(ALSO_FOR_NVRTC.fullmatch, flags.nvcc)
    quoted = re.sub(r'["\\\n]', "?", name)
    source = f'#line 1 "{quoted}"\n{text}'.encode(errors="replace").decode()
    try:
        return compile_afresh(source, arch, *words).encode()
    except BuildFailed as error:
        if marked := BYTE_ORDER_MARK.search(str(error)):
            raise CompileError(f"NVRTC cannot read the byte-order mark of {marked[1]}") from None
        raise CompileError(str(error).strip()) from None
    except UnicodeEncodeError as error:
        raise CompileError(f"NVRTC takes only UTF-8 options, not {error.object!r}") from None
