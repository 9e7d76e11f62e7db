"""Reading launches from `<<<...>>>`: what is worked out, and what must stay unknown."""

import struct

import pytest
from check_samples import needs_nvcc, write
from conftest import ROOT

from hazardbook.check import check, workers
from hazardbook.check.findings import CodeSite, Finding
from hazardbook.check.inputs.host import sites
from hazardbook.check.inputs.host.host_view import host_may_differ
from hazardbook.check.inputs.host.own_code import OwnCode
from hazardbook.check.judging import Verdict
from hazardbook.launches import KnownArgument, KnownLaunch, write_launches

K, KERNEL = "_Z1kv", "__attribute__((global)) void k() {}\n"
TEMPLATE = "template <class T, int N> __global__ void t(T* x) {}\n"
FLOAT_64, FLOAT_128, DOUBLE_64 = (
    f"_Z1tI{t}Li{n}EEvPT_" for t, n in (("f", 64), ("f", 128), ("d", 64))
)


def read(code, *symbols):
    return sites.read(OwnCode.of([("a.cu", 1, b"\n" + code.encode())]), symbols)


def shown(launches):
    """Such as "32x8+128" for a block and its shared bytes. Dead code is in parentheses."""

    def one(launch):
        block = "x".join(map(str, launch.block or "?")).replace("x1x1", "").removesuffix("x1")
        text = block + {0: "", None: "+?"}.get(launch.shared, f"+{launch.shared}")
        return f"({text})" if launch.is_made is False else text

    return " ".join(sorted({*map(one, launches)}))


def in_a_function(body, before=""):
    code = f"{KERNEL}{before} void f(int n, bool big, Params p) {{ {body} }}"
    return shown(read(code, K).of_symbols[K])


@pytest.mark.parametrize(
    ("before", "block", "expected"),
    [
        ("", "dim3(32, 0x10 / 2)", "32x8"),
        ("", "dim3{4, 4, 010}", "4x4x8"),
        ("", "1'024u >> 2 | 1", "257"),
        ("", "-7 / 2 + 10", "7"),
        ("", "-7 % 4 + 10", "7"),
        ("", "(-1 < 1u) + 1", "1"),
        ("", "(unsigned char)300", "44"),
        ("", "static_cast<int>(100 * 0.5f) + int(2.9)", "52"),
        ("", "sizeof(float4) * sizeof(unsigned long long) + sizeof(char*)", "136"),
        ("", "std::min(512, 64) + max(1, 2)", "66"),
        ("const int W = 32;", "((100) + (W) - 1) / (W) * (W)", "128"),
        ("enum { A = 31, B, C }; enum class E : short { X = 2 };", "C + (int)E::X", "35"),
        ("namespace a { constexpr int B = 8; } const int B = 4;", "a::B + B + ::B", "16"),
        ("namespace a { constexpr int B = 8; } using namespace a;", "B", "8"),
        ("struct C { static constexpr int W = 8, N = W * W; };", "C::N", "64"),
        ("typedef double real; using R = real;", "sizeof(R)", "8"),
        ("const int W = 4, H = 2; const dim3 B(W, H);", "B", "4x2"),
        ("int up(int a, int b) { return (a + b - 1) / b * b; }", "up(33, 32)", "64"),
        ("", "big ? 256 : n > 9 ? 128 : 64", "128 256 64"),
        ("", "big ? dim3(8, 8) : dim3(n)", "8x8 ?"),
        # Nothing says what these are.
        ("", "n", "?"),
        ("", "dim3(32, n)", "?"),
        ("", "p.x", "?"),
        ("int B = 64;", "B", "?"),
        ("extern const int B;", "B", "?"),
        ("const volatile int B = 64;", "B", "?"),
        ("struct S { float a; };", "sizeof(S)", "?"),
        ("", "1 / 0", "?"),
        ("", "2147483647 + 1 + 2147483647 + 65", "?"),
        ("", "sizeof(Params) > 16 ? 128 : 256", "?"),
        ("", "LIBRARYS_CONSTANT ? 128 : 256", "?"),
        ("template <int N> struct C { static const int B = N; };", "C<64>::B", "?"),
        ("int r(int a) { return a ? r(a - 1) : 1; }", "r(n)", "?"),
        ("", "2048", "?+?"),
    ],
)
def test_expressions(before, block, expected):
    assert in_a_function(f"k<<<1, {block}>>>();", before) == expected


GO = "k<<<1, t>>>();"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"const int W = 8, H = 4; dim3 t(W, H * W); {GO}", "8x32"),
        (f"dim3 t; t.x = 16; t.y += 1; {GO} t = dim3(64); {GO} t = {{2, 2}}; {GO}", "16x2 2x2 64"),
        ("dim3 t(16, 2); k<<<n, t, t.x * t.y * sizeof(int), stream>>>();", "16x2+128"),
        ("k << <1, 32 >> > ();", "32"),
        (f'int t = 64; printf("%d", t); cudaMemset(p.x, 0, t); {GO}', "64"),
        (f"int t = 1, u; if (u = 2, t = 32; big) {GO}", "32"),
        (f"int t = 64; {{ int t = 32; t++; }} {GO}", "64"),
        (f"int t = 64; for (int i = 0; i < n; i++) {{ {GO} }}", "64"),
        (f"int t = 64; if (!n) goto end; {GO} end: return;", "64"),
        (f"const int t = 64; run([&] {{ {GO} }});", "64"),
        ("int t = big ? 256 : 128; k<<<1, t, t * 4>>>();", "128+512 256+1024"),
        ("k<<<1, big ? 256 : 128, big ? 8 : 4>>>();", "128+4 256+8"),
        (f"int t; if (n < 9) t = 32; else if (n < 99) t = 64; else return; {GO}", "32 64"),
        (
            f"int t = 0; switch (n) {{ case 1: case 2: t = 32; break; case 3: t = 64; }} {GO}",
            "32 64",
        ),
        (f"dim3 t(n); switch (n) {{ case 64: {GO} break; case 32: {GO} }}", "32 64"),
        (
            f"int t = big ? 256 : 128; if (cudaMalloc(&p.x, n) != cudaSuccess) exit(1); {GO}",
            "128 256",
        ),
        # The way to the site rules one value out, or may do so.
        (f"int t = big ? 256 : 128; if (big) {GO}", "256"),
        (f"int t = big ? 256 : 128; if (big) return; {GO}", "128"),
        (f"int t = big ? 256 : 128; (big ? void(0) : __assert_fail()); {GO}", "256"),
        (f"int t = n > 100 ? 256 : 128; if (n > 200) {GO}", "?"),
        (f"int t = p.big ? 256 : 128; if (p.big) {GO}", "?"),
        (f"int t = big ? 256 : 128; for (;;) {{ if (big) return; break; }} {GO}", "?"),
        (f"int t = big ? 256 : 128; auto go = [&] {{ {GO} }};", "?"),
        ("int t = big ? 256 : 128; big && (k<<<1, t>>>(), true);", "?"),
        ("k<<<1, n > 9 ? 256 : 128, n > 99 ? 8 : 4>>>();", "128+? 256+?"),
        ("int t = big ? 256 : 128; k<<<1, t > 300 ? 32 : 64>>>();", "64"),
        ("if (is_fast<Params>) k<<<1, 64>>>(); else k<<<1, 128>>>();", "?"),
        # The variable may have changed.
        (f"int t = 64; cudaOccupancyMaxPotentialBlockSize(&n, &t, k); {GO}", "?"),
        (f"int t = 64; choose(t); {GO}", "?"),
        (f"dim3 t(64); choose(t.x); {GO}", "?"),
        (f"int t = 64; std::cin >> t; {GO}", "?"),
        (f"int t = 64; int& r = t; r = 32; {GO}", "?"),
        (f"int t = 64; Option o(t); {GO}", "?"),
        (f"int t = 64; (big ? t : n) = 32; {GO}", "?"),
        (f"int t = 64; if ((t = n)) {GO}", "?"),
        (f"int t = 64; ({{ t = 32; }}); {GO}", "?"),
        (f"int t = 64; run([&] {{ t = 32; }}); {GO}", "?"),
        (f"int t = 64; auto go = [&] {{ {GO} }}; t = 32; go();", "?"),
        (f"int t = 64; while (n--) {{ {GO} t *= 2; }}", "?"),
        (f"for (int t = 64; t < 999; t *= 2) {GO}", "?"),
        (f"int t = 64; again: {GO} t *= 2; if (big) goto again;", "?"),
        (f"int t = 64; try {{ t = 32; g(); t = 16; }} catch (...) {{ {GO} }}", "?"),
        (f"static int t = 64; {GO} t = 32;", "?"),
        # Another variable has the same name.
        (f"const int t = 64; for (int t : p.sizes) {GO}", "?"),
        (f"const int t = 64; {{ auto [s, t] = p; {GO} }}", "?"),
        (f"const int t = 64; run([](int t) {{ {GO} }});", "?"),
        (f"const int t = 64; run([t = n] {{ {GO} }});", "?"),
        # Dead code.
        ("int mode = 2; if (mode == 1) k<<<1, 32>>>(); else k<<<1, 64>>>();", "(32) 64"),
        ("return; k<<<1, 32>>>();", "(32)"),
        # Other uses of the name.
        ("", ""),
        ('cudaFuncSetAttribute((void*)k, a, 1); p.k = 1; puts("k");', ""),
        ("k<<<1, 32>>>(); cudaLaunchKernel((void*)k, 1, 64);", "32 ?+?"),
        ("auto go = &k; go<<<1, 32>>>();", "?+?"),
        ("launch<k>();", "?+?"),
        ("k<<<1, 32>>>(); this is @ not C++;", "?+?"),
    ],
)
def test_statements(body, expected):
    assert in_a_function(body) == expected


def test_a_member_hides_a_constant_of_the_same_name():
    code = f"""{KERNEL} const int t = 64;
        struct A {{ int t = 32; void f(); }}; struct B : A {{ void f() {{ {GO} }} }};
        void A::f() {{ {GO} }}"""
    assert shown(read(code, K).of_symbols[K]) == "?"


def test_the_manuals_example():
    example = (ROOT / "docs/launches.md").read_text().partition("```cuda")[2].partition("```")[0]
    [launches] = read(
        "__global__ void blur(float*, float*, int) {}" + example, "blur"
    ).of_symbols.values()
    assert shown(launches) == "16x16+1024 16x8+512"
    assert {(each.grid, each.arguments) for each in launches} == {(None, (None, 0, None))}


def test_arguments_and_the_grid():
    code = """__global__ void a(float* x, float* y, int n, float by = 1) {}
        void f(float* x) { float* none = __null; const int N = 100;
          a<<<dim3((N + 31) / 32, 2), 32>>>(x, none, N); }"""
    [launch] = read(code, "_Z1aPfS_if").of_symbols["_Z1aPfS_if"]
    assert launch == ("a.cu:3", (4, 2, 1), (32, 1, 1), 0, (None, 0, 100), True)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (
            """void f() { t<float, 64><<<1, 64>>>(x); t<float, 2 * 64><<<1, 32>>>(x);
                          t<double, 64><<<1, 8>>>(x); }""",
            ["64", "32", "8"],
        ),
        (
            "template <class T, int N> void f() { t<T, N><<<1, N, N * sizeof(T)>>>(x); }",
            ["64+256", "128+512", "64+512"],
        ),
        (
            "template <class T, int W> void f() { const int N = W * 32; t<T, N><<<1, N>>>(x); }",
            ["64", "128", "64"],
        ),
        (
            """template <class T, int N> void f() {
                 if constexpr (N > 64) t<T, N><<<1, 32>>>(x); else t<T, N><<<1, N>>>(x); }""",
            ["(32) 64", "(128) 32", "(32) 64"],
        ),
        (  # Either function may be the one that was instantiated.
            """template <class T, int N> void f() { t<T, N><<<1, 32, 4>>>(x); }
               template <class T> void g() { t<T, 64><<<1, 32, 8>>>(x); }""",
            ["32+?", "32+4", "32+?"],
        ),
        (
            """template <class T, int N> void f() { t<T, N><<<1, is_half<T> ? 32 : 64>>>(x); }""",
            ["?"] * 3,
        ),
        (
            """template <class T, int N> void f() { t<T, N><<<1, 32>>>(x); }
               template __global__ void t<double, 64>(double*);""",
            ["?+?"] * 3,
        ),
    ],
)
def test_each_instantiation_gets_its_own_launches(code, expected):
    symbols = FLOAT_64, FLOAT_128, DOUBLE_64
    launches = read(TEMPLATE + code, *symbols).of_symbols
    assert [shown(launches[symbol]) for symbol in symbols] == expected


def test_sites_whose_types_are_deduced_give_only_what_they_agree_on():
    code = """template <class T> __global__ void d(T* x) {}
        void f(float* a, double* b) { d<<<1, 32, 128>>>(a); d<<<1, 32, 256>>>(b); }"""
    launches = read(code, "_Z1dIfEvPT_", "_Z1dIdEvPT_").of_symbols
    assert [*map(shown, launches.values())] == ["32+?"] * 2


def test_namesakes_are_told_apart_by_namespace_and_by_their_number_of_parameters():
    code = """namespace a { __global__ void k() {} void f() { k<<<1, 1>>>(); } }
        __global__ void k() {} __global__ void k(int n) {}
        __global__ void o(int) {} __global__ void o(float) {}
        void f() { k<<<1, 2>>>(); k<<<1, 3>>>(0); a::k<<<1, 4>>>(); o<<<1, 5>>>(0); }"""
    launches = read(code, "_ZN1a1kEv", K, "_Z1ki", "_Z1oi", "_Z1of").of_symbols
    assert [*map(shown, launches.values())] == ["1 4", "2", "3", "?+?", "?+?"]


PROJECT = {
    "kernels.cuh": """
        #if defined(__CUDA_ARCH__)
        #define THREADS 1
        #else
        #define THREADS 96
        #endif
        __global__ void far(int* x);
        static __global__ void shared_by_both(int* x) { *x = 1; }""",
    "kernels.cu": """#include "kernels.cuh"
        __global__ void unused(int* x) { *x = 2; }
        __global__ void far(int* x) { *x = 3; }
        __global__ void pointed_to(int* x) { *x = 4; }
        void* table[] = {(void*)pointed_to};
        template <class T> __global__ void scale(T* x, T* bias, T by, bool flag) { *x = by + flag; }
        #define LAUNCH(k, ...) k<<<2, THREADS>>>(__VA_ARGS__)
        void run(float* x) { LAUNCH(scale, x, (float*)NULL, 2.0f, 7); }""",
    "main.cu": """#include "kernels.cuh"
        int main() {
          far<<<1, 64>>>(0);
          shared_by_both<<<1, 32>>>(0); }""",
}


@pytest.mark.slow
@needs_nvcc
def test_launches_are_read_across_the_files_of_a_run(cli, tmp_path, monkeypatch):
    def judge(program, usage, *_):
        launches[program.name] = usage.launches
        site = CodeSite(program.entry_places, 0)
        return Verdict([Finding("shared-race", "error", "", "", None, "why", sites=(site,))], [])

    launches, null = {}, KnownArgument(bytes(8))
    monkeypatch.setattr(workers, "judge", judge)
    write(tmp_path, PROJECT)
    ran = cli(".", "--arch=sm_90", "--json")
    scalars = KnownArgument(struct.pack("<f", 2)), KnownArgument(b"\1")
    one = 1, 1, 1
    assert launches == {
        "unused": (),
        "far": (KnownLaunch("read", "main.cu:3", one, (64, 1, 1), 0, (null,)),),
        "shared_by_both": (KnownLaunch("read", "main.cu:4", one, (32, 1, 1), 0, (null,)),),
        "pointed_to": (KnownLaunch("read", "kernels.cu:5"),),
        "scale<float>": (
            KnownLaunch("read", "kernels.cu:8", (2, 1, 1), (96, 1, 1), 0, (None, null, *scalars)),
        ),
    }
    assert {each["kernel"]: each["launched"] for each in ran.json["findings"]} == {
        "unused": False,
        "pointed_to": None,
        **dict.fromkeys(["far", "shared_by_both", "scale<float>"], True),
    }
    ran = cli(".", "--arch=sm_90")
    before, after = ran.out.split("No file that was checked launches")
    assert ran.status == 1 and before.count(": error: ") == 4 and after.count(": error: ") == 1
    assert "in unused" in after and "5 errors" in after

    # A file that does not compile may launch any kernel that it names.
    broken = '#include "kernels.cuh"\nvoid f() { unused<<<1, 1>>>(0); }'
    ran = cli(".", "--arch=sm_90", broken_cu=broken)
    assert ran.status == 2 and "in unused" in ran.out and "No file that was" not in ran.out
    (tmp_path / "broken.cu").unlink()

    # A recorded launch stands for the sites that could have made it, and not for the others.
    seen = KnownLaunch("recorded", block=(128, 1, 1))
    write_launches(tmp_path / "launches.json", {"pointed_to": [seen], "far": [seen]})
    check(".", arch="sm_90", launches="launches.json")
    assert launches["pointed_to"] == (seen,)
    assert [each.block[0] for each in launches["far"]] == [128, 64]


@pytest.mark.slow
@needs_nvcc
def test_a_run_with_no_site_does_not_know_what_is_launched(cli):
    code = "__global__ void k(int* x) { if (threadIdx.x < 3) __syncthreads(); *x = 1; }"
    [finding] = cli("a.cu", "--arch=sm_90", "--json", a_cu=code).json["findings"]
    assert finding["launched"] is None


@pytest.mark.parametrize(
    ("under_a_test", "later", "differs"),
    [
        ("#define B 2", "__global__ void __launch_bounds__(64, B) k() { int a[B]; }", False),
        ("template <class T> __device__ int lane() { { return 0; } }", "", False),
        ("", "__device__ int d() {\n#ifdef __CUDA_ARCH__\nreturn 1;\n#endif\n}", False),
        ("#define B 2", "#define T B * 32\nconst int t = T;", True),
        ("#define B 2", "#ifdef B\nconst int t = 32;\n#endif", True),
        ("const int t = 32;", "", True),
        ('#include "tuned.h"', "", True),
        ("__host__ __device__ int threads() { return 1; }", "", True),
        ("__global__ void parent() { k<<<1, 1>>>(); }", "", True),
    ],
)
def test_when_the_host_needs_a_preprocessing_of_its_own(under_a_test, later, differs):
    header = f"#if __CUDA_ARCH__ >= 800\n{under_a_test}\n#endif\n"
    assert host_may_differ((f"{later}\nvoid f() {{ {GO} }}", header)) == differs
