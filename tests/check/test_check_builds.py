"""`hazardbook check` on folders and compile databases."""

import json
import os
import shlex
from contextlib import suppress
from pathlib import Path

import pytest
from check_samples import SOURCE, entry, needs_nvcc, write
from conftest import snapshot
from hypothesis import given, settings
from hypothesis import strategies as st

from hazardbook.check.inputs import architectures, compiler_options
from hazardbook.check.inputs.database import read_database
from hazardbook.check.inputs.flags import Flags, read_flags
from hazardbook.check.inputs.nvcc import Nvcc, NvccFile
from hazardbook.errors import BadInput

HOSTED = """#include <vector>
#include "start.h"
template <int N> __global__ void tail(int* x, int n) {
  for (int i = START; i < n; i += N) { x[i] = 1; __syncthreads(); }
}
int main() { std::vector<int> v(9); tail<64><<<1, 64>>>(v.data(), 9); tail<32><<<1, 32>>>(0, 9); }
"""


def folders(option, *names):
    return Flags(folders=tuple((option, name) for name in names))


SPELLED = [
    (folders("-I", "/b/a"), "-Ia | -I a | -I=a | --include-path a | --include-path=/b/a"),
    (folders("-I", "/b/a b", "/c"), """'-Ia b,/c' | '-I"a b"' -I/c | -I/c -Xcompiler '-I"a b"'"""),
    (folders("-isystem", "/s"), "-isystem /s | -isystem=/s | -isystem/s | -Xcompiler -isystem,/s"),
    (Flags(macros=("-DA=1", "-DB")), "-DA=1 -D B | -DA=1,B | --define-macro A=1 -D=B"),
    (Flags(macros=('-DS="a,b"',)), r"""'-DS="a,b"' | -DS=\"a,b\" | '-DS="a\,b"'"""),
    (Flags(macros=("-DA", "-UA")), "-DA -UA | -DA --undefine-macro=A"),
    (Flags(headers=("p.h",)), "-include p.h | --pre-include=p.h | -includep.h"),
    (Flags(nvcc=("-std=c++20",)), "-std=c++20 | --std c++20 | -std=gnu++20 | -std=c++2a"),
    (Flags(nvcc=("-rdc=true",)), "-dc | -rdc true | --relocatable-device-code=true | -fgpu-rdc"),
    (Flags(host=("-fopenmp",)), "-Xcompiler -fopenmp | -Xcompiler=-fPIC,-fopenmp | -fopenmp"),
    (
        Flags(archs=("sm_90a",)),
        "-arch=sm_90a | -arch compute_90a -code sm_90a | -gencode arch=compute_90a,code=sm_90a"
        " | --generate-code=arch=compute_90a,code=[compute_90a,sm_90a] | --offload-arch=sm_90a"
        " | --cuda-gpu-arch=sm_90a",
    ),
    (Flags(archs=("sm_80",)), "-gencode=code=[sm_86,sm_89],arch=compute_80"),
    (
        Flags(macros=("-DX",)),
        "-Wp,-DX | -Wp,-D,X | -Wp,-MD,a.d,-DX | -Xpreprocessor -DX | -Xclang -D -Xclang X"
        " | -Xarch_device -DX | -Xcompiler -D -Xcompiler X | -Xcompiler '-Wp\\,-DX'",
    ),
    (Flags(macros=("-UX", "-DX")), "-DX -Xcompiler -UX"),
    (Flags(macros=("-D__CUDACC_DEBUG__",)), "-G | --device-debug"),
    (Flags(macro_headers=("m.h",)), "-imacros m.h | --imacros=m.h | -Xcompiler -imacros,m.h"),
    (Flags(headers=("p.h",)), "-Xclang -include-pch -Xclang p.pch -Xclang -include -Xclang p.h"),
    (Flags(host=("-O3",)), "-O3 | --optimize 3 | -Xcompiler -O3"),
    (Flags(), "-arch=native | -arch all | -arch=all-major | -Xarch_host -DX | -Xarch_host -Ia"),
    (Flags(), "-ccbin -Devil | -o -Iout -MF x -keep -run | -Xptxas -Ix | -mllvm -Dx"),
]


@pytest.mark.parametrize(("meant", "spellings"), SPELLED)
def test_every_spelling_of_an_option(meant, spellings):
    for spelling in spellings.split(" | "):
        assert (
            read_flags(["ccache", "nvcc", *shlex.split(spelling)], Path("/b").joinpath) == meant
        ), spelling


USUAL = {
    "CMake": """-forward-unknown-to-host-compiler -g -Xcompiler=-fPIC -x cu -c a.cu -o a.o -dlto
        -MD -MT a.o -MF a.d -Xcompiler=-fvisibility=hidden --threads 4 -t=0 -Werror all-warnings
        -Xcompiler=-Wall,-Wextra,-Wno-unused --expt-extended-lambda --expt-relaxed-constexpr
        -Xfatbin=-compress-all -compress-mode=size --diag-suppress 177 -Wno-deprecated-gpu-targets
        -ccbin=/usr/bin/g++ -maxrregcount=64 --ptxas-options=-v -cudart shared -lcublas -L/lib""",
    "PyTorch": """--generate-dependencies-with-compile --dependency-output a.d -w -Xcudafe
        --diag_suppress=cc_clobber_ignored,--diag_suppress=20012 --compiler-options "'-fPIC'"
        -Xcudafe --display_error_number -static-global-template-stub=false --split-compile=2""",
    "conda": """-Xcompiler -mtune=haswell,-ftree-vectorize,-fstack-protector-strong,-fno-plt,-pipe
        -Xcompiler -ffunction-sections,-fdebug-prefix-map=/a=/b,-fmessage-length=0,--sysroot=/s""",
    "clang": """--cuda-path=/usr/local/cuda -fPIC -fcolor-diagnostics -Wno-unknown-cuda-version
        -stdlib=libstdc++ -Xcuda-ptxas -v -fno-strict-aliasing -fopenmp=libomp -m64""",
}


@pytest.mark.parametrize("build", USUAL)
def test_the_usual_options_of_a_build_are_known_to_be_harmless(build):
    assert read_flags(shlex.split(USUAL[build]), Path("/b").joinpath) == Flags()


UNKNOWN = """-undef | -nostdinc | -iprefix /a | -I- | -Xcompiler -fshort-enums | -Wp,-undef | -m32
    | -Xcompiler -fplugin=x.so | -Xcudafe --define_macro=X | -Xcicc -DX | -Xarch_sm_80 -DX
    | -include-pch p.pch | --new-option | NVCC_APPEND_FLAGS=-DX | '-std=c++17;x' | '-march=$(x)'
    | sh -c 'nvcc -DX' | '-g -DX' | $FLAGS | `flags` | cd src && nvcc | \u2013DX"""


@pytest.mark.parametrize("spelling", UNKNOWN.split("|"))
def test_an_option_that_may_change_the_device_code_is_never_dropped_unnoticed(spelling):
    flags = read_flags(shlex.split(spelling), Path("/b").joinpath)
    assert len(flags.unknown) == 1 and flags == Flags(unknown=flags.unknown)


@pytest.mark.parametrize("command", ["nvcc~-DX", "nvcc -g~-DX", "nvcc -DA=1~-DX", "nvcc -x~cu"])
@pytest.mark.parametrize("space", ["\xa0", "\u202f", "\u200b"])
def test_a_space_that_is_not_one_is_refused(cli, command, space):
    database = json.dumps([entry("a.cu", command.replace("~", space))])
    ran = cli("db.json", db_json=database, a_cu=SOURCE)
    assert ran.status == 2 and f"U+{ord(space):04X}" in ran.err


def test_odd_characters_can_be_in_names_and_values(tmp_path):
    write(tmp_path, {"R&D -old/a.cu": ""})
    words = ["-Imy\xa0headers", '-DS="a\xa0-b"', "-Wl,-rpath,$ORIGIN", "R&D -old/a.cu"]
    meant = folders("-I", f"{tmp_path}/my\xa0headers") + Flags(macros=(words[1],))
    assert read_flags(words, tmp_path.joinpath) == meant


def commands(tmp_path, *entries):
    write(tmp_path, {"db.json": entries})
    return [each for those in read_database(tmp_path / "db.json").values() for each in those]


def test_the_phony_targets_that_ninja_lists_compile_nothing(tmp_path):
    listed = commands(tmp_path, entry("a.cu", ""), entry("a.cu", "nvcc -DX"))
    assert [each.command for each in listed] == ["nvcc -DX"]


@pytest.mark.parametrize(
    ("command", "macros"),
    [
        ("nvcc -ccbin clang++ -DA,B", ("-DA", "-DB")),
        ("CXX=clang++ ccache /clang/bin/nvcc -DA,B", ("-DA", "-DB")),
        ("ccache clang++-19 -DA,B", ("-DA,B",)),
        ("nvcc_wrapper -DA,B", ("-DA,B",)),
    ],
)
def test_only_nvcc_splits_a_macro_at_commas(tmp_path, command, macros):
    assert commands(tmp_path, entry("a.cu", command))[0].flags().macros == macros


@pytest.mark.parametrize(
    ("command", "is_cuda"),
    [
        *((f"nvcc {x}", True) for x in ("-x cu", "-x=cu", "--x cu", "-x c++ -x cu", "@cuda.rsp")),
        ("clang++ -xcuda", True),
        ("kokkos_launch_compiler /k/nvcc_wrapper g++ g++ -c", True),
        ("/k/nvcc_wrapper --host-only", False),
        ("nvcc -c", False),
        ("g++ -I/opt/nvcc_wrapper -Dx=cu", False),
    ],
)
def test_which_cpp_files_a_build_compiles_as_cuda(tmp_path, command, is_cuda):
    write(tmp_path, {"cuda.rsp": "-x cu"})
    assert len(commands(tmp_path, entry("a.cpp", command))) == is_cuda


@pytest.mark.parametrize("spelling", ["@a.rsp", "-optf a.rsp", "--options-file=a.rsp"])
def test_response_files(tmp_path, spelling):
    write(tmp_path, {"a.rsp": '\ufeff-I"my headers"\r\n@b.rsp', "b.rsp": "-DN=1"})
    meant = folders("-I", f"{tmp_path}/my headers") + Flags(macros=("-DN=1",))
    assert read_flags(spelling.split(), tmp_path.joinpath) == meant
    write(tmp_path, {"b.rsp": "@a.rsp"})
    with pytest.raises(BadInput, match="includes itself"):
        read_flags(spelling.split(), tmp_path.joinpath)


PIECES = [
    *compiler_options.NAMES,
    *compiler_options.SYNONYMS,
    "-march=",
    "true",
    "c++17",
    *"=,\"'\\ ;$`()\nx1",
]


@settings(max_examples=300)
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=4).map("".join), max_size=5))
def test_nothing_that_reaches_nvccs_shell_needs_quoting(words):
    with suppress(BadInput, OSError):
        flags = read_flags(words, Path("/none").joinpath)
        assert all(shlex.quote(word) == word for word in (*flags.nvcc, *flags.host))


@settings(max_examples=100)
@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1)))
def test_clangs_macros_come_through_whole(tmp_path_factory, values):
    macros = tuple(f"-DM={value}" for value in values)
    words = ["/usr/bin/clang++-19", *macros]
    entries = entry("a.cu", words), entry("b.cu", shlex.join(words))
    listed = commands(tmp_path_factory.getbasetemp(), *entries)
    assert [each.flags().macros for each in listed] == [macros, macros]


@pytest.mark.parametrize(
    ("listed", "chosen"),
    [
        ("", ""),
        ("80", "80"),
        ("75 80 86", "86"),
        ("75 90 100 120", "120 90"),
        ("80 90 90a 100f 120", "120 100f 90a"),
        ("52 70 80", "80"),
        ("52 70", "75"),
        ("130", "120"),
    ],
)
def test_which_of_a_builds_architectures_are_always_compiled(listed, chosen):
    known = [75, 80, 86, 90, 100, 120]
    archs = architectures.preferred([f"sm_{sm}" for sm in listed.split()], known)
    assert archs == [f"sm_{sm}" for sm in chosen.split()]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[{", "is not JSON"),
        ('{"findings": []}', "not a compile database"),
        ('[{"file": "a.cu"}]', "entry 1 of"),
        (json.dumps([entry("a.c", "cc a.c")]), "it has no CUDA file"),
        (json.dumps([entry("gone.cu", "nvcc")]), "No such file"),
        (json.dumps([entry("a.cu", "nvcc @gone.rsp")]), "gone.rsp"),
        (json.dumps([entry("a.cu", "nvcc 'a")]), "no closing quotation"),
    ],
)
def test_a_bad_database_gets_one_line(cli, text, cause):
    status, out, err = cli("compile_commands.json", compile_commands_json=text, a_cu=SOURCE)
    assert (status, out, err.count("\n")) == (2, "", 1) and cause in err


@pytest.mark.slow
@needs_nvcc
def test_a_build_is_read_and_nothing_in_it_is_run_or_written(cli, tmp_path):
    odd = "in $(touch ran) `touch ran` 'x' #1"
    (tmp_path / "cc").write_text(f"#!/bin/sh\ntouch {tmp_path}/ran")
    (tmp_path / "cc").chmod(0o755)
    ours = [
        "../cc",
        "-ccbin",
        "../cc",
        "-Xcompiler=-wrapper,../cc",
        "-keep",
        "-o",
        "a.o",
        "-x",
        "cu",
    ]
    ours += [f'-DS="$(touch {tmp_path}/ran)`touch {tmp_path}/ran`"', f"-I../{odd}", "-arch=sm_52"]
    database = [
        entry(f"../{odd}/a.cpp", [*ours, "-DFIRST=threadIdx.x"]),
        entry("host.cu", "nvcc -arch=sm_80 -c host.cu -o 1.o", ".."),
        entry("host.cu", "nvcc -arch=sm_80 -c host.cu -o 2.o", ".."),
        entry("main.c", "cc -c main.c"),
        entry("main.cu", "c++ -x c++ -c main.cu"),
    ]
    files = {f"{odd}/a.cpp": HOSTED, f"{odd}/start.h": "#define START FIRST", "host.cu": "int x;"}
    write(tmp_path, files | {"build/compile_commands.json": database})
    before = snapshot(tmp_path)
    ran = cli("build/compile_commands.json", "--json", "--ignore-flags=-wrapper")
    assert sorted(ran.errors) == [(f"{odd}/a.cpp", 4, f"tail<{n}>") for n in (32, 64)]
    assert [(each["kernels"], each["archs"]) for each in ran.json["files"]] == [
        (2, [f"sm_{Nvcc.find().archs[0]}"]),
        (0, ["sm_80"]),
    ]
    assert (ran.status, snapshot(tmp_path)) == (1, before)


@pytest.mark.slow
@needs_nvcc
def test_a_folder_takes_flags_from_its_build_and_leaves_no_file_out(cli, tmp_path):
    database = [entry("../src/a.cu", "nvcc -I.. -DSTART=threadIdx.x -arch=sm_80")]
    write(tmp_path, {"src/a.cu": HOSTED, "start.h": "", "build/compile_commands.json": database})
    write(tmp_path, {"new/b.cu": SOURCE, "new/empty.cu": ""})
    write(tmp_path, dict.fromkeys([".git/x.cu", "build/CMakeFiles/x.cu", "env/x.cu"], "oops"))
    write(tmp_path, {"env/pyvenv.cfg": ""})
    ran = cli(".", "--nvrtc=new")
    assert ran.status == 1 and "no kernel in new/empty.cu" in ran.out
    assert "3 of 3 kernels in 3 files fully checked: 2 errors" in ran.out
    assert "src/a.cu:4: error" in cli("src/a.cu", "-p", "build").out


def test_files_that_fail_for_one_cause_get_one_message_that_says_what_to_do(cli, tmp_path):
    write(tmp_path, {f"{n}.cu": '#include "gone.h"' for n in range(6)} | {"other.cu": "oops"})
    ran = cli(".", "--nvrtc=*", "--arch=sm_90")
    assert (ran.status, ran.err.count("does not compile"), ran.err.count("pass -I")) == (2, 2, 2)
    assert "--exclude 0.cu.\nThe same goes for 1.cu, 2.cu, 3.cu and 2 more.\n" in ran.err
    write(tmp_path, {"build/compile_commands.json": [entry("../0.cu", "nvcc")]})
    assert "came from build/compile_commands.json" in cli("0.cu", "--nvrtc=*").err


@pytest.mark.slow
@needs_nvcc
def test_a_file_is_compiled_again_only_if_something_in_it_changes(cli, tmp_path, monkeypatch):
    compiled, compile = [], NvccFile._compile
    monkeypatch.setattr(NvccFile, "_compile", lambda *args: compiled.append(1) or compile(*args))
    code = '#include "start.h"\n' + SOURCE.replace("threadIdx.x", "START")
    write(tmp_path, {"a.cu": code, "first/other.h": "", "second $#/start.h": "#define START 0"})

    def run(*more):
        compiled.clear()
        options = "--arch=sm_90", "-Ifirst", "-Isecond $#", "--no-reproduce"
        return cli("a.cu", *options, *more).status, len(compiled)

    assert run() == (0, 1)
    os.utime("a.cu", (1, 1))
    write(tmp_path, {"first/unrelated.h": ""})
    assert (run(), run("--no-cache")) == ((0, 0), (0, 1))
    write(tmp_path, {"second $#/start.h": "#define START threadIdx.x"})
    assert run() == (1, 1)
    write(tmp_path, {"first/start.h": "#define START 1"})
    assert run() == (0, 1)
    write(tmp_path, {"start.h": "#define START threadIdx.x"})
    assert run() == (1, 1)
