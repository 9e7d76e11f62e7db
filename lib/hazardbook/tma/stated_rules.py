"""Recognises a library's own statement of the rule that a descriptor's arguments break.

Some libraries check the arguments before they call the driver. A bug report often quotes only the
resulting message, such as TileLang's "globalDim[1] must be non-zero", and none of the fields.
"""

import re
from collections.abc import Iterator

from hazardbook.tma.descriptor import NO_FIELDS
from hazardbook.tma.rules import ADVICE, Cause, wrapped_stride

# Every statement has one of these, and looking for them is far quicker than the patterns.
STATEMENT_HINTS = ("must ", "ssertion", "heck failed", "too large", "CUtensorMap", "CU_TENSOR_MAP")

_BELOW = r"(?:<|&lt;|\\u003c)"  # as HTML and JSON may escape it
_ABOVE = r"(?:>|&gt;|\\u003e)"
_AND = r"(?:&|&amp;|\\u0026)"
_GOT = r"(?:, but got \d+(?: \* \d+ bits)?)?"
_STRIDE = r"(?:effective cuda )?globalStrides\[(?P<index>\d)\](?: \(raw [^)=]{1,20}"
_STRIDE += r"(?:= (?P<stride>\d{1,20}))?\))?"
_PACKED = r"CU_TENSOR_MAP_DATA_TYPE_16U\w+"

# For each library: what must come before a statement, which keeps its source code from being taken
# for one, and the pattern of each statement with the id of its cause.
STATEMENTS = {
    "TileLang": (
        r'(?<!\(")(?:\[\d+\] )?',  # its number in the list must not be taken for a rank
        {
            r"tensorMap address must be 64-byte aligned": "descriptor-alignment",
            r"tensorMap must be non-null": "library-rule",
            r"tensorDataType is not a supported CUtensorMapDataType": "bad-enumeration",
            rf"tensorRank must be (?:in \[\d, 5\]|{_ABOVE}= 3 when interleave)": "bad-rank",
            r"globalAddress must be non-null": "null-address",
            r"globalAddress must be \d+-byte aligned": "address-alignment",
            r"globalDim\[\d\] must be non-zero": "zero-extent",
            rf"globalDim\[\d\] must be {_BELOW}= 2\^32{_GOT}": "extent-too-large",
            rf"{_STRIDE} must be non-zero": "library-rule",
            rf"{_STRIDE} must be a multiple of \d+ bytes": "stride-alignment",
            rf"{_STRIDE} must be {_BELOW} 2\^40": "stride-too-large",
            r"boxDim\[\d\] must be non-zero": "zero-box",
            rf"boxDim\[\d\] must be {_BELOW}= 256{_GOT}": "box-too-large",
            r"boxDim\[0\] \* elementSize must be a multiple of 16 bytes": "box-alignment",
            rf"boxDim\[0\] \* elementSize must be {_BELOW}= swizzle span": "box-exceeds-swizzle",
            rf"elementStrides\[\d\] must be in \[1, 8\]{_GOT}": "element-stride",
            r"swizzle must be CU_TENSOR_MAP_SWIZZLE_32B when interleave is \w+": "library-rule",
            rf"(?:channelsPerPixel|pixelsPerColumn) must be in \[1, \d+\]{_GOT}": "library-rule",
            rf"\w+(?:\[0\])? must be (?:a multiple of )?\w+ for {_PACKED}{_GOT}": "packed-type",
            rf"CU_TENSOR_MAP_SWIZZLE_\w+ is not supported for {_PACKED}": "packed-type",
            r"CU_TENSOR_MAP_FLOAT_OOB_FILL_\w+ can only be used with floating-point": "nan-fill",
        },
    ),
    "CUTLASS": (
        r"Assertion(?: [`'\\\"]+| failed: )",
        {
            rf"\(reinterpret_cast\S+\(gmem_address\) {_AND} 0b1111\) == 0": "address-alignment",
            rf"gmem_prob_shape\[\d\] {_ABOVE}= \(uint64_t\(1\)\)": "zero-extent",
            rf"gmem_prob_shape\[\d\] {_BELOW}= \(uint64_t\(1\) \S+ 32\)": "extent-too-large",
            rf"\(gmem_prob_stride\[\d\]\) {_BELOW} \(uint64_t\(1\) \S+ 40\)": "stride-too-large",
            rf"\(gmem_prob_stride\[\d\] {_AND} 0b1111\) == 0": "stride-alignment",
            r"gmem_prob_stride\[0\] == 1": "strided-rows",
            rf"smem_box_shape\[\d\] {_ABOVE}= \(uint32_t\(1\)\)": "zero-box",
            rf"smem_box_shape\[\d\] {_BELOW}= \(uint32_t\(1\) \S+ 8\)": "box-too-large",
            r"smem_box_stride\[\d\] \S+= \(uint32_t\([18]\)\)": "element-stride",
        },
    ),
    "FlashInfer or TensorRT-LLM": (
        r"(?:(?:Assertion|Check) failed: \(?|buildNdTmaDescriptor: )",
        {
            rf"\(reinterpret_cast\S+\(gmemAddr\) {_AND} 0b1111\) == 0": "address-alignment",
            rf"shapes\[ii\] {_ABOVE}= \(uint64_t\(1\)\)": "zero-extent",
            rf"shapes\[ii\] {_BELOW}= \(uint64_t\(1\) \S+ 32\)": "extent-too-large",
            r"boxDim too large \d+": "box-too-large",
        },
    ),
    "Triton": (
        r"(?:Assertion|Value)Error(?:: |\([\\'\"]+)",
        {
            r"base must be 16-byte aligned": "address-alignment",
            r"strides? must be 16-byte aligned": "stride-alignment",
            r"Descriptor block shape must have at least 16 bytes": "box-alignment",
            r"Tensor descriptor last dim must be 1": "strided-rows",
        },
    ),
}
PATTERNS = [
    (library, re.compile(rf"{before}(?P<words>{words})"), cause_id)
    for library, (before, statements) in STATEMENTS.items()
    for words, cause_id in statements.items()
]


def stated_rules(line: str) -> Iterator[tuple[int, str, Cause]]:
    """Each statement in a line: where it begins, whose it is, and the cause that it names."""
    if not any(hint in line for hint in STATEMENT_HINTS):
        return
    for library, pattern, cause_id in PATTERNS:
        for match in pattern.finditer(line):
            what = f"{library}'s own check failed: `{match['words']}`"
            cause = _overflow(match) or Cause(cause_id, what, ADVICE[cause_id])
            yield match.start(), library, cause


def _overflow(match: re.Match[str]) -> Cause | None:
    """TileLang calls a stride too large or unaligned even if it is a negative int32."""
    if not match.groupdict().get("stride"):
        return None
    strides = (0,) * int(match["index"]) + (int(match["stride"]),)
    return wrapped_stride(NO_FIELDS._replace(strides=strides), len(strides))
