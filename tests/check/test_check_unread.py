"""Ways in which code could go unread. `check` must find the bug in it, or give status 2."""

import os
import shutil
import subprocess
import zlib

import pytest
from check_samples import PTX, SOUND, entry, needs_nvcc, racy_if, write

from hazardbook.check import check
from hazardbook.check.inputs import architectures, machine_code
from hazardbook.check.inputs.architecture_tests import architecture_tests
from hazardbook.check.inputs.definitions import kernels_as_written
from hazardbook.check.inputs.nvcc import PREPROCESSED, Nvcc, NvccFile
from hazardbook.errors import BadInput

FINE = "__global__ void fine(int* x) { x[threadIdx.x] = 1; }\n"
TEMPLATE = "template <int N>\n" + racy_if("N_IS_BAD")
ONE_ARCH = "--arch=sm_90"
QUICKLY = "--nvrtc=*", ONE_ARCH
DATABASE = "build/compile_commands.json"


def with_nvcc(test):
    return pytest.mark.slow(needs_nvcc(test))


def archs(ran):
    return ran.json["files"][0]["archs"]


@with_nvcc
def test_a_file_that_nvcc_refuses_fails_though_nvrtc_compiles_it(cli):
    ran = cli("a.cu", ONE_ARCH, a_cu=FINE + '#ifndef __CUDACC_RTC__\n#include "gone.h"\n#endif')
    assert ran.status == 2 and "gone.h" in ran.err and "--nvrtc a.cu" in ran.err


def test_with_no_nvcc_code_that_nvrtc_does_not_see_is_a_failure(cli, monkeypatch):
    monkeypatch.setattr(Nvcc, "find", lambda: None)
    ran = cli("a.cu", ONE_ARCH, a_cu=f"{FINE}#ifndef __CUDACC_RTC__\n{racy_if(1)}#endif")
    assert ran.status == 2 and "pass --nvrtc a.cu" in ran.err
    assert cli("a.cu", ONE_ARCH, "--nvrtc=a.cu").status == 0
    assert cli("a.cu", ONE_ARCH, a_cu=f"{FINE}// not __NVCC__").status == 0


def test_a_check_of_nothing_is_no_pass():
    with pytest.raises(BadInput, match="nothing to check"):
        check()


@with_nvcc
def test_a_file_with_no_include_goes_to_nvcc(cli):
    assert cli("a.cu", ONE_ARCH, a_cu=racy_if("defined(__GNUC__)")).status == 1


@with_nvcc
def test_a_default_architecture_that_does_not_compile_is_a_failure(cli):
    ran = cli("a.cu", a_cu=f"#ifdef __CUDA_ARCH_FEAT_SM90_ALL\noops\n#endif\n{FINE}")
    assert ran.status == 2 and "a.cu does not compile for sm_90a" in ran.err


def test_the_default_architectures_are_ones_that_the_compiler_knows():
    defaults = [architectures.defaults(known) for known in ([75, 90, 120, 121], [75, 90], [75, 86])]
    assert defaults == [["sm_120", "sm_90a"], ["sm_90a"], ["sm_86"]]


@pytest.mark.parametrize(
    ("text", "kernels"),
    [
        ("template <class T> static __global__ void __launch_bounds__(N) k(T* x) {}", ["k<>"]),
        (
            "namespace a::b { namespace { __global__ void k(auto x) {} } }",
            ["a::b::(anonymous namespace)::k<>"],
        ),
        ("template <int N> __global__ enable_if_t<(N < 3)> k() requires ok(N) {}", ["k<>"]),
        ("template <class T> __global__ void k(T);\n__global__ void plain() {}", ["plain"]),
        ("template __global__ void k<1>(); template <> __global__ void k<2>() {}", []),
        ('// __global__ void a() {}\nauto s = R"(\n__global__ void b() {})";', []),
        ("#define K \\\n __global__ void a() {}\n#if 0\n__global__ void b() {}\n#endif", []),
        ("#define G __global__\n#define K G void\ntemplate <int N> K k() {}", ["k<>"]),
        ("#define T template <class A>\nT __global__ void k(A) {}", ["k<>"]),
        (
            "#define K(n, ...) __global__ void n ## _k(__VA_ARGS__)\nK(a, f(1, 2)) {} K(b);",
            ["a_k"],
        ),
        ("#define K(n) __global__ void n() { K(n) }\nint K; K(open", []),
    ],
)
def test_kernel_definitions_are_found_in_source(text, kernels):
    found = kernels_as_written(["a.cu"], {"a.cu": text})
    assert [each.name + "<>" * each.is_template for each in found] == kernels


def test_a_template_is_skipped_unless_some_file_instantiates_it(cli):
    files = {"k_cuh": TEMPLATE, "a_cu": '#include "k.cuh"\n' + FINE}
    files["b_cu"] = '#include "k.cuh"\ntemplate __global__ void rev<1>(int*);'
    ran = cli("a.cu", *QUICKLY, **files)
    assert ran.status == 2 and "k.cuh: skipped, because it is a template" in ran.out
    assert "1 of 2 kernels fully checked" in ran.out
    assert ran.err.endswith("--exclude-kernels 'rev<...>'.\n")
    for more in ("b.cu", "k.cuh b.cu", "--exclude=k.cuh", "--exclude-kernels=rev<...>"):
        assert cli("a.cu", *more.split(), *QUICKLY).status == 0


def test_nvrtc_finds_a_template_behind_a_macro(cli):
    header = "#define KERNEL(name, type) \\\n template <class type> __global__ void name(type* x)"
    code = """#include "k.h"
    KERNEL(used,
           T) { *x = 1; }
    KERNEL(unused, T) { *x = 1; }
    template __global__ void used(int*);"""
    ran = cli("a.cu", *QUICKLY, "--json", a_cu=code, k_h=header)
    assert (ran.status, [each["kernel"] for each in ran.json["skipped"]]) == (2, ["unused<...>"])


@with_nvcc
def test_a_template_is_told_from_its_namesakes_and_found_behind_a_macro(cli):
    code = """#define KERNEL(name) template <class T> __global__ void name(T* x) {}
    namespace used { KERNEL(k) }
    namespace unused { KERNEL(k) }
    #ifdef NEVER
    KERNEL(absent)
    #endif
    #line 7 "generated.cu.in"
    __global__ void generated() {}
    static __global__ void never_launched() {}
    void launch(int* x) { used::k<<<1, 1>>>(x); }"""
    ran = cli("a.cu", ONE_ARCH, "--json", a_cu=code)
    assert [each["kernel"] for each in ran.json["skipped"]] == ["unused::k<...>"]


@with_nvcc
def test_a_librarys_templates_are_not_the_users_code(cli, tmp_path):
    headers = ["system/s.h", "third_party/lib/t.h", "clone/c.h"]
    write(tmp_path, {h: TEMPLATE.replace("rev", f"k{n}") for n, h in enumerate(headers)})
    includes = ["<s.h>", '"third_party/lib/t.h"', '"clone/c.h"', "<cub/util_device.cuh>"]
    write(tmp_path, {"clone/.git": "", "a.cu": "".join(f"#include {h}\n" for h in includes) + FINE})
    assert cli(".", ONE_ARCH, "--flags=-isystem system").status == 0


def test_a_folders_kernels_that_nothing_includes_are_read(cli, tmp_path):
    files = {"a.cu": '#include "used.h"', "text.cpp": f'auto s = R"({FINE})";'}
    files |= {"used.h": FINE, "macros.h": "#define KERNEL __global__"}
    files["macro.h"] = '#include "macros.h"\n' + racy_if(1, "third").replace("__global__", "KERNEL")
    write(tmp_path, files | {"lone.cuh": racy_if(1), "lone.cpp": racy_if(1, "other")})
    ran = cli(".", *QUICKLY, "--json")
    assert ran.errors == [("lone.cpp", 7, "other"), ("lone.cuh", 7, "rev"), ("macro.h", 8, "third")]
    assert ran.json["kernels"] == 4


def test_such_a_file_borrows_a_builds_flags_unless_the_build_says_it_is_host_code(cli, tmp_path):
    database = [entry("../far/a.cu", "nvcc"), entry("../src/a.cu", "nvcc -DFAST")]
    database += [entry("../src/host.cpp", "g++"), entry("../src/lone.h", "g++")]
    files = {f"src/{name}": racy_if("FAST") for name in ("lone.h", "new.cpp", "host.cpp")}
    write(tmp_path, files | {"far/a.cu": FINE, "src/a.cu": FINE, DATABASE: database})
    assert [file for file, *_ in cli(".", *QUICKLY, "--json").errors] == [
        "src/lone.h",
        "src/new.cpp",
    ]


def test_a_file_that_compiles_only_inside_another_is_read_there(cli):
    files = {"a_cu": '#define N 4\n#include "part.cu"', "part_cu": FINE.replace("1", "N")}
    ran = cli(".", *QUICKLY, **files)
    assert ran.status == 0 and "1 of 1 kernel fully checked" in ran.out
    assert cli("a.cu", "part.cu", *QUICKLY).status == 2
    assert cli(".", *QUICKLY, a_cu=FINE).status == 2


@pytest.mark.parametrize("database", [DATABASE, "sub/build/compile_commands.json"])
@pytest.mark.parametrize("command", ["nvcc -x cu", "/kokkos/bin/nvcc_wrapper"])
def test_a_folder_has_the_cpp_files_that_its_build_compiles_as_cuda(
    cli, tmp_path, command, database
):
    listed = [entry(tmp_path / "sub/rev.cpp", f"{command} -DFAST")]
    write(tmp_path, {"sub/rev.cpp": racy_if("FAST"), database: listed})
    assert cli(".", *QUICKLY, "--json").errors == [("sub/rev.cpp", 7, "rev")]


@pytest.mark.parametrize("folder", [".", "build", "cmake-build-debug", "build/temp.linux"])
def test_a_path_takes_flags_from_the_database_of_the_project_that_it_is_in(cli, tmp_path, folder):
    database = [entry(tmp_path / "src/gpu/a.cu", "nvcc -DFAST")]
    write(tmp_path, {"src/gpu/a.cu": racy_if("FAST"), f"{folder}/compile_commands.json": database})
    assert [cli(path, *QUICKLY).status for path in (".", "src", "src/gpu/a.cu")] == [1, 1, 1]
    assert check("src/gpu/a.cu", arch="sm_90", nvrtc="*").errors
    write(tmp_path, {"src/.git": ""})  # it is now a project of its own
    assert cli("src", *QUICKLY).status == 0


def test_a_database_that_was_only_found_does_not_hide_the_code_for_newer_cards(cli, tmp_path):
    code = racy_if("__CUDA_ARCH__ == 900") + "#if __CUDA_ARCH__ >= 1000\noops\n#endif"
    write(tmp_path, {"a.cu": code, DATABASE: [entry("../a.cu", "nvcc -arch=sm_86")]})
    ran = cli("a.cu", "--nvrtc=*")
    assert ran.status == 1 and "a.cu does not compile for sm_120" in ran.out
    assert [cli(*named, "--nvrtc=*").status for named in ([DATABASE], [".", "-pbuild"])] == [0, 0]


def test_a_damaged_database_stops_only_source_and_can_be_excluded(cli, tmp_path):
    write(tmp_path, {DATABASE: "[{", "a.cu": FINE, "a.ptx": SOUND})
    assert [cli(path, *QUICKLY).status for path in ("a.cu", "a.ptx")] == [2, 0]
    assert cli("a.cu", *QUICKLY, "--exclude=build").status == 0


@pytest.mark.parametrize(
    ("text", "tests"),
    [
        ("#if defined(__CUDA_ARCH__) && (__CUDA_ARCH__ >= 800) // ARCH", {(">=", 800)}),
        ("#if __CUDA_ARCH__ < 700 || \\\n __CUDA_ARCH__ == 860\r\n", {("<", 700), ("==", 860)}),
        ("#ifdef __CUDA_ARCH__\n#endif  // __CUDA_ARCH__\nint SEARCH;", set()),
        *(
            (f"#if {condition}", {("", 0)})
            for condition in (
                "__CUDA_ARCH__ >= 800 + 60",
                "60 + __CUDA_ARCH__ >= 800",
                "__CUDA_ARCH__ / 100 == 8",
                "__CUDA_ARCH__ >= AMPERE",
                "CUB_PTX_ARCH >= 800",
                "defined(__CUDA_ARCH_FEAT_SM100_ALL)",
            )
        ),
    ],
)
def test_only_plain_comparisons_narrow_down_the_architectures_to_try(text, tests):
    assert architecture_tests([text]) == tests


@with_nvcc
def test_with_no_list_the_code_of_every_architecture_is_read(cli, monkeypatch):
    tried, run = [], NvccFile._run_preprocessor
    monkeypatch.setattr(NvccFile, "_run_preprocessor", lambda *a: tried.append(a[1]) or run(*a))
    code = f'{FINE}#if __CUDA_ARCH__ < 800\n#include "old.h"\n#endif'
    ran = cli("a.cu", "--json", "--no-reproduce", a_cu=code, old_h=racy_if("__CUDA_ARCH__ < 700"))
    assert ran.errors == [("old.h", 7, "rev")]
    assert archs(ran) == sorted(tried) == ["sm_120", "sm_61", "sm_75", "sm_90a"]


@pytest.mark.parametrize(
    "condition",
    [
        "__CUDA_ARCH__ == 860",
        "__CUDA_ARCH__ == 900 && !__CUDA_ARCH_FEAT_SM90_ALL",
        pytest.param("__CUDA_ARCH__ / 10 == 86", marks=pytest.mark.slow),
    ],
)
def test_nvrtc_reads_the_code_of_every_architecture_too(cli, condition):
    assert cli("a.cu", "--nvrtc=*", a_cu=racy_if(condition)).status == 1


@with_nvcc
def test_the_usual_tests_of_the_architecture_raise_no_alarm(cli):
    code = """#if __CUDA_ARCH__ < 600
    #error too old
    #endif
    #if __CUDA_ARCH__ >= 800
    __device__ int only_since_ampere() { return 1; }
    #elif __CUDA_ARCH__ < 750
    __device__ int only_since_ampere() { return 0; }
    #endif
    __global__ void k(int* x) {
      __shared__ int s[256];
      s[threadIdx.x] = x[threadIdx.x] + only_since_ampere();
    #if __CUDA_ARCH__ >= 700
      __syncwarp();
    #endif
      x[threadIdx.x] = s[threadIdx.x ^ 1];
    }"""
    ran = cli("a.cu", "--json", a_cu=code)
    assert (ran.status, ran.json["findings"]) == (0, []) and "sm_61" in archs(ran)


@with_nvcc
def test_each_architecture_of_a_build_is_compiled_if_its_code_differs(cli, tmp_path):
    listed = " ".join(f"-gencode arch=compute_{sm},code=sm_{sm}" for sm in (60, 80, 86, 90))
    write(tmp_path, {DATABASE: [entry("../a.cu", f"nvcc {listed}")]})
    code = racy_if("__CUDA_ARCH__ == 800") + racy_if("__CUDA_ARCH__ == 600", "older")
    ran = cli(DATABASE, "--json", a_cu=code)
    assert [kernel for *_, kernel in ran.errors] == ["rev", "older"]
    assert archs(ran) == ["sm_60", "sm_80", "sm_90"]


@with_nvcc
def test_a_binarys_builds_with_no_ptx_of_their_own_are_read(cli, tmp_path, monkeypatch):
    write(tmp_path, {"a.cu": racy_if("__CUDA_ARCH__ < 900")})
    builds = [
        "-gencode=arch=compute_80,code=sm_80",
        "-gencode=arch=compute_90,code=[sm_90,compute_90]",
    ]
    subprocess.run([Nvcc.find().program, "-fatbin", *builds, "a.cu"], check=True)
    options = [], ["--arch=sm_80"], ["--arch=sm_90"]
    assert [cli("a.fatbin", *each).status for each in options] == [1, 1, 0]
    monkeypatch.setattr(machine_code, "MOST_FURTHER_BUILDS", 0)
    ran = cli("a.fatbin", "--no-cache")
    assert ran.status == 2 and "code for sm_80, which was not read" in ran.err
    assert cli("a.fatbin", "--no-cache", "--arch=all").status == 1


@pytest.mark.parametrize("old_tree_remains", [False, True])
def test_a_database_that_was_made_under_another_path(cli, tmp_path, monkeypatch, old_tree_remains):
    old, new = tmp_path / "old/proj", tmp_path / "new"
    command = f"nvcc --options-file {old}/build/includes.rsp -c {old}/src/a.cu"
    files = {"src/a.cu": "#include <config.h>\n" + racy_if("FAST"), "inc/config.h": ""}
    files |= {"build/includes.rsp": f"-I{old}/inc"}
    write(old, files | {DATABASE: [entry(old / "src/a.cu", command, old / "build")]})
    (shutil.copytree if old_tree_remains else shutil.move)(old, new)
    write(new, {"inc/config.h": "#define FAST 1"})
    monkeypatch.chdir(new)
    for target in (["."], [DATABASE], ["src/a.cu", "-p", "build"]):
        assert cli(*target, *QUICKLY, "--json").errors == [("src/a.cu", 8, "rev")]


def test_a_database_beside_the_source_may_describe_a_build_elsewhere(cli, tmp_path):
    database = [entry(tmp_path / "proj/a.cu", "nvcc -DFAST", tmp_path / "out")]
    write(tmp_path, {"proj/a.cu": racy_if("FAST"), "proj/compile_commands.json": database})
    assert cli("proj", *QUICKLY).status == 1


def test_a_database_that_cannot_be_matched_to_the_files_is_a_failure(cli, tmp_path):
    database = [entry("/gone/a.cu", "nvcc -DFAST", "/gone")]
    write(tmp_path, {"x/y/a.cu": racy_if("FAST"), DATABASE: database})
    ran = cli(".", "--nvrtc=*")
    assert ran.status == 2 and "without its build's flags" in ran.err


@with_nvcc
def test_a_builds_flags_reach_the_compiler(cli, tmp_path):
    flags = "-Wp,-DA -imacros b.h -DC -Xarch_host -UC -ccbin clang++ -DD,E"
    files = {"a.cu": racy_if("A && B && C && E"), "build/b.h": "#define B 1"}
    write(tmp_path, files | {DATABASE: [entry("../a.cu", f"nvcc {flags}")]})
    assert cli(DATABASE, ONE_ARCH).status == 1


@with_nvcc
def test_code_for_clang_only_is_a_failure_if_the_build_uses_clang(cli, tmp_path):
    write(tmp_path, {DATABASE: [entry("../a.cu", "nvcc -ccbin /usr/bin/clang++")]})
    ran = cli(DATABASE, ONE_ARCH, a_cu=racy_if("defined(__clang__)"))
    assert ran.status == 2 and "code for clang only" in ran.err
    write(tmp_path, {DATABASE: [entry("../a.cu", "clang++")]})
    assert "code for clang only" in cli(DATABASE, ONE_ARCH).err
    pragma = '#ifdef __clang__\n#pragma clang diagnostic ignored "-Wall"\n#endif\n'
    assert cli(DATABASE, ONE_ARCH, a_cu=pragma + FINE).status == 0


def test_an_unknown_option_is_a_failure_until_the_user_accepts_it(cli):
    ran = cli("a.cu", "--nvrtc=*", "--flags=-fshort-enums", a_cu=FINE)
    assert ran.status == 2 and "--ignore-flags=-fshort-enums" in ran.err
    assert cli("a.cu", "--nvrtc=*", "--flags=-fshort-enums", "--ignore-flags=-fshort-*").status == 0


PROBE = "#if __has_include({0})\n#define FAST 1\n#endif"


@pytest.fixture
def sees_fast(cli, monkeypatch):
    """Checks src/a.cu, and says whether FAST was defined in what would have been compiled."""

    def stand_in(file, arch):
        preprocessed = (file._folders[arch] / PREPROCESSED).read_bytes()
        return zlib.compress((SOUND if b"is_fast = FAST" in preprocessed else PTX).encode())

    monkeypatch.setattr(NvccFile, "_compile", stand_in)
    return lambda *options: {0: False, 1: True}[cli("src/a.cu", ONE_ARCH, *options).status]


@with_nvcc
@pytest.mark.parametrize(
    ("opening", "appears"),
    [
        ("#include <proj/config.h>", "gen/proj/config.h"),
        ("#include <proj/config.h>", "absent/proj/config.h"),
        ("#include <proj/outer.h>", "inc/proj/last.h"),
        (PROBE.format('"fast.h"'), "src/fast.h"),
        (PROBE.format('"../up/fast.h"'), "up/fast.h"),
        (PROBE.format('"../u@p/fast"'), "u@p/fast"),
        ('#define H "../up/fast.def"\n' + PROBE.format("H"), "up/fast.def"),
        ("\ufeff#include <proj/config.h>", "gen/proj/config.h"),
        (PROBE.format("<proj/deep/fast.h>"), "gen/proj/deep/fast.h"),
        (
            "#define S(x) #x\n#define H(x) S(proj/deep/x.h)\n" + PROBE.format("H(fast)"),
            "gen/proj/deep/fast.h",
        ),
    ],
)
def test_the_cache_notices_a_header_that_appears(sees_fast, tmp_path, opening, appears):
    files = {"inc/proj/config.h": "", "inc/proj/outer.h": '#include "last.h"', "inc/last.h": ""}
    files |= {"gen/proj/deep/other.h": "", "up/other.h": "", "u@p/other.h": ""}
    write(tmp_path, files | {"src/a.cu": f"{opening}\nint is_fast = FAST;"})
    assert not sees_fast("-Iabsent", "-Igen", "-Iinc")
    write(tmp_path, {appears: "#define FAST 1"})
    assert sees_fast("-Iabsent", "-Igen", "-Iinc")


@with_nvcc
@pytest.mark.parametrize("link", ["current_version", "current_version/config.h"])
def test_the_cache_notices_a_link_that_is_pointed_elsewhere(sees_fast, tmp_path, monkeypatch, link):
    write(tmp_path, {"v1/config.h": "", "v2/config.h": "#define FAST 1"})
    write(tmp_path, {"src/a.cu": "#include <config.h>\nint is_fast = FAST;"})
    (tmp_path / link).parent.mkdir(exist_ok=True)
    for version in ("v1", "v2"):
        (tmp_path / link).unlink(missing_ok=True)
        os.symlink(tmp_path / link.replace("current_version", version), link)
        assert sees_fast("--flags=-isystem current_version") == (version == "v2")
    monkeypatch.setattr(NvccFile, "_run", None)  # with nothing changed, nvcc is not needed
    assert sees_fast("--flags=-isystem current_version")
