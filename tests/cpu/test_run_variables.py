"""The options of `hazardbook run` that set a variable, or point twice into one buffer."""

import numpy as np
import pytest
from running import launch

CODE = """
namespace a { __constant__ float scale; }
namespace b { __constant__ float scale; }
__constant__ int table[4];
struct Pair { int n; float* p; };
__device__ Pair pair;
__global__ void k(const float* in, float* out, Pair zeros) {
  out[threadIdx.x] = in[threadIdx.x] * a::scale + b::scale + table[threadIdx.x] + zeros.n;
  if (pair.p) out[threadIdx.x] += pair.p[pair.n];
}
"""
LAUNCH = "--grid 1 --block 4 --save out=out.npy"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_number_an_array_and_a_structure_are_set_and_the_rest_stays_zero(capsys):
    symbols = "--symbol a::scale=2 --symbol 'table=int[]={10,20}' --symbol 'pair={1,float[2]=iota}'"
    done = launch(capsys, CODE, f"{LAUNCH} --args 'float[4]=iota,float[4],{{}}' {symbols}")
    assert (done.status, np.load("out.npy").tolist()) == (0, [11, 23, 5, 7])


@pytest.mark.parametrize(("alias", "status"), [("@1", 0), ("@1+4", 0), ("@1+1", 1), ("@1 + 5", 1)])
def test_two_pointers_into_one_buffer_race_only_where_they_overlap(capsys, alias, status):
    done = launch(capsys, CODE, f"{LAUNCH} --args 'float[8]=iota,{alias},{{}}' --symbol a::scale=2")
    assert done.status == status
    assert alias != "@1+4" or np.load("out.npy").tolist() == [0, 1, 2, 3, 0, 2, 4, 6]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--symbol scale=1", "several variables called scale. Name one: a::scale, b::scale"),
        (
            "--symbol tabel=1",
            "there is no __constant__ or __device__ variable tabel in k.cu. It has",
        ),
        ("--symbol table", "expected something like scale=0.5"),
        ("--symbol 'table=int[5]'", "20 bytes were given, and it has 16"),
        ("--symbol 'table=double[2]=1'", "a buffer of double was given"),
        ("--symbol 'pair={1}'", "Pair takes 2 values, not 1"),
        ("--args 'float[4],@2,{}'", "@2 names no buffer, since it comes after only 1 buffer"),
        ("--args 'float[4],@1+5,{}'", "past the end"),
    ],
)
def test_what_does_not_fit_is_refused(capsys, options, complaint):
    done = launch(capsys, CODE, f"{LAUNCH} --args 'float[4],float[4],{{}}' {options}")
    assert done.status == 2 and complaint in done.err
