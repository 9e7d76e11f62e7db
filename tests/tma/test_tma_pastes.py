"""Pastes that have less than a whole record, and logs in which ranks are interleaved."""

import html
import json

import pytest
from interleaved_logs import interleaved, misreadings
from tma_samples import GOOD, OTHER, causes, cutlass, flashinfer, reading, tilelang

from hazardbook.tma.printing import as_json

INVALID = "InternalError: Invalid TMA descriptor arguments for __tvm_tensormap_create_tiled:\n"
STRIDE = "effective cuda globalStrides[1] (raw globalStride[2]{}) must be {}"
PACKED = "CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B"
TILELANG = {
    "tensorMap address must be 64-byte aligned, but got 4104 with mod64=8": "descriptor-alignment",
    "tensorDataType is not a supported CUtensorMapDataType enum: 21": "bad-enumeration",
    "tensorRank must be >= 3 when interleave is not NONE": "bad-rank",
    "globalAddress must be non-null": "null-address",
    "globalAddress must be 16-byte aligned, but mod16=8": "address-alignment",
    "globalDim[1] must be non-zero": "zero-extent",
    "globalDim[1] must be <= 2^32, but got 5000000000": "extent-too-large",
    STRIDE.format(" = 1000", "a multiple of 16 bytes"): "stride-alignment",
    STRIDE.format(f" = {2**41}", "< 2^40"): "stride-too-large",
    STRIDE.format(f" = {2**64 - 4096}", "< 2^40"): "stride-overflow",
    STRIDE.format("", "non-zero"): "library-rule",
    "boxDim[2] must be non-zero": "zero-box",
    "boxDim[1] must be <= 256, but got 384": "box-too-large",
    "boxDim[0] * elementSize must be a multiple of 16 bytes when interleave is": "box-alignment",
    "boxDim[0] * elementSize must be <= swizzle span (64 bytes) when": "box-exceeds-swizzle",
    "elementStrides[0] must be in [1, 8], but got 0": "element-stride",
    f"globalDim[0] must be a multiple of 128 for {PACKED}, but got 64": "packed-type",
    f"boxDim[0] must be 128 for {PACKED}, but got 64": "packed-type",
    f"CU_TENSOR_MAP_SWIZZLE_64B is not supported for {PACKED}": "packed-type",
    "CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA can only be used with floating-point": (
        "nan-fill"
    ),
}
ASSERTION = (
    "python: copy_traits_sm90_tma.hpp:967: auto make_tma_copy_desc(): Assertion `{}' failed."
)
DEEPGEMM = "RuntimeError: CUDA driver error (csrc/jit_kernels/impls/runtime_utils.hpp:144): "
ONE_LINE = {
    ASSERTION.format("(gmem_prob_stride[1] & 0b1111) == 0"): "stride-alignment",
    ASSERTION.format("(gmem_prob_stride[2]) < (uint64_t(1) << 40)"): "stride-too-large",
    ASSERTION.format("gmem_prob_shape[1] >= (uint64_t(1))"): "zero-extent",
    ASSERTION.format("smem_box_shape[1] <= (uint32_t(1) << 8)"): "box-too-large",
    ASSERTION.format("(reinterpret_cast<uint64_t>(gmem_address) & 0b1111) == 0"): (
        "address-alignment"
    ),
    ASSERTION.format('gmem_prob_stride[0] == 1 && "Majorness of smem"'): "strided-rows",
    "[TensorRT-LLM][ERROR] Assertion failed: shapes[ii] >= (uint64_t(1)) (a.h:9)": "zero-extent",
    "buildNdTmaDescriptor: boxDim too large 512": "box-too-large",
    "AssertionError: strides must be 16-byte aligned": "stride-alignment",
    "AssertionError: base must be 16-byte aligned": "address-alignment",
    "ValueError: Descriptor block shape must have at least 16 bytes in the last": "box-alignment",
    "Exception: Failed to encode tensor map: 700": "earlier-fault",
    "Exception: Failed to encode tensor map: 1": "unexplained",
    "Exception: Failed to encode tensor map: CUresult.CUDA_ERROR_NOT_SUPPORTED": "no-tma",
    "Exception: Failed to encode tensor map: <CUresult.CUDA_ERROR_ASSERT: 710>": "earlier-fault",
    f"{DEEPGEMM}201 (CUDA_ERROR_INVALID_CONTEXT, invalid device context)": "no-context",
}


@pytest.mark.parametrize(("statement", "expected"), TILELANG.items())
def test_tilelangs_statement_gives_the_cause(statement, expected):
    whole = f"{INVALID}  [1] {statement}\n"
    for text in statement, whole, whole.replace("\n", " "), json.dumps(whole), html.escape(whole):
        assert causes(text) == [expected], text
        assert reading(text).sightings[0].count == 1


@pytest.mark.parametrize(("line", "expected"), ONE_LINE.items())
def test_one_line_gives_the_cause(line, expected):
    for text in line, f"[rank3]: {line}\n", json.dumps({"message": line}):
        assert causes(text) == [expected], text


@pytest.mark.parametrize(
    "source",
    [
        "assert((gmem_prob_stride[1] & 0b1111) == 0);",
        "TLLM_CHECK(shapes[ii] >= (uint64_t(1)));",
        '    assert (stride * size) % 16 == 0, "strides must be 16-byte aligned"',
        'issues.push_back("globalAddress must be non-null");',
        "    raise Exception(f'Failed to encode tensor map: {res}')",
        "CUDA driver error (csrc/jit/handle.hpp:85): 700",
    ],
)
def test_source_code_and_other_calls_are_no_failure(source):
    assert not reading(source).sightings


def test_a_statement_belongs_to_its_own_record():
    misplaced, empty, *_ = (f"  [1] {x}\n" for x in TILELANG if "64-byte" in x or "Dim[1]" in x)
    first = [INVALID, misplaced, *tilelang(GOOD)[1:]]
    second = [INVALID, empty, *tilelang(OTHER._replace(shape=(32, 0)))[1:]]
    found = reading(first, second, cutlass(GOOD._replace(dtype=9))).sightings
    assert [[cause.id for cause in seen.causes] for seen in found] == [
        ["descriptor-alignment"],
        ["zero-extent"],
        ["earlier-fault"],
    ]
    assert found[1].causes[0].what == "axis 1 has extent 0"
    assert causes(" ".join("".join(first).split())) == ["descriptor-alignment"]
    alone, other = reading(INVALID, misplaced, cutlass()).sightings
    assert (alone.causes[0].id, other.stated) == ("descriptor-alignment", [])


@pytest.mark.parametrize(
    ("strides", "box", "size", "expected"),
    [
        ("(2,256,0,0,0)", "(128,8,1,1,1)", 2, "box-exceeds-swizzle"),
        ("(1,256,0,0,0)", "(128,8,1,1,1)", 1, "unexplained"),
        ("(4,256,0,0,0)", "(2,8,1,1,1)", 4, "box-alignment"),
        ("[8, 256]", "[32, 8]", 8, "box-exceeds-swizzle"),
        ("(0,256,0,0,0)", "(256,8,1,1,1)", None, "unexplained"),  # a 4-bit type
        ("[1, 256]", "[256, 8]", None, "unexplained"),  # and so may this be
        ("[8]", "[32, 8]", None, "stride-alignment"),  # the stride of axis 1
    ],
)
def test_the_first_stride_gives_the_size_of_an_element(strides, box, size, expected):
    text = (
        f"globalStrides  {strides}\nboxDim         {box}\nswizzle        3\n{cutlass(error=1)[-1]}"
    )
    (printed,) = json.loads(as_json(reading(text).sightings))
    assert (printed["dtype"], printed.get("element_size")) == (None, size)
    assert printed["causes"] == [expected] and "dtype" in printed["missing"]


def test_the_size_of_an_element_gives_the_stride_that_was_meant():
    wrapped = GOOD._replace(shape=(64, 40_000_000, 5), strides=(128, 2**61 - 3_469_934_592))
    said = " ".join(str(reading(cutlass(wrapped, 1)[2:])).split())
    assert "an element has 2 bytes" in said and "or 5120000000 bytes" in said


def test_deepgemms_line_for_three_axes():
    line = "Making 3D TMA desc: global memory: 64 8 2, shared memory: {} 8 1, "
    line += "outer stride: 64 512, swizzle: 0, elem size: 2\n"
    assert (causes(line.format(4)), causes(line.format(64))) == (["box-alignment"], [])
    assert reading(line.format(64)).sightings[0].descriptor.strides == (128, 1024)


def test_a_digit_that_a_rank_still_owes_names_no_cause():
    cut_off = "".join(cutlass(GOOD._replace(shape=(64, 0, 5)), 1)).removesuffix("1\n")
    with_its_digit = "".join(cutlass()).replace("(64,16,", "(641,16,")
    found = reading(cut_off, with_its_digit, "\n")
    assert not found.sightings and found.damaged and "may come from another rank" in found.why
    (later,) = reading(cut_off, with_its_digit, "\n", cutlass(OTHER, 801)).sightings
    assert (later.descriptor, later.errors) == (OTHER, [801])


def test_a_line_that_another_ranks_prefix_cuts_names_no_cause():
    first, second = ("".join(f"[rank{n}]: {line}" for line in cutlass()) for n in (0, 1))
    cut = first.index("700") + 1
    assert not misreadings(found := reading(first[:cut], second, first[cut:]), [(GOOD, 700)])
    assert found.damaged


@pytest.mark.parametrize(("other_code", "diagnosed"), [(700, 2), (1, 0)])
def test_error_lines_that_stray_count_only_if_they_agree(other_code, diagnosed):
    (*first, its_error), (*second, other_error) = cutlass(), cutlass(OTHER, other_code)
    found = reading(first, second, its_error, other_error)
    assert [seen.errors for seen in found.sightings] == [[700]] * diagnosed
    assert found.damaged == 2 - diagnosed


def test_a_mixed_stretch_casts_no_doubt_on_a_much_later_record():
    mixed = [line for pair in zip(cutlass(), cutlass(OTHER), strict=True) for line in pair]
    found = reading(mixed, "INFO\n" * 200, cutlass(OTHER, 801)).sightings
    assert (OTHER, [801]) in [(seen.descriptor, seen.errors) for seen in found]


@pytest.mark.slow
@pytest.mark.parametrize("writes", ["lines", "pieces"])
@pytest.mark.parametrize("printer", [cutlass, flashinfer])
def test_interleaved_ranks_get_no_wrong_cause(printer, writes):
    diagnosed = 0
    for seed in range(300):
        log, failures = interleaved(seed, writes, printer)
        found = reading(log)
        assert not misreadings(found, failures) and (found.sightings or found.damaged), seed
        diagnosed += bool(found.sightings)
    assert diagnosed > 30  # some records are alone, and those are still read
