"""The rules by which `cuTensorMapEncodeTiled` refuses its arguments.

Where the driver and its documentation disagree, these follow the driver.
A rule is skipped if a field that it needs is missing.
"""

from collections.abc import Iterator
from typing import NamedTuple

from hazardbook.tma.descriptor import (
    ADDRESS_BITS,
    DATA_TYPES,
    MAX_RANK,
    NAMES,
    Descriptor,
    box_bytes,
    unknown_enumerations,
)

LARGEST_BOX_BYTES = 233_472  # undocumented: the shared memory of a Hopper SM
FLOATS = range(6, 13)
PACKED, PADDED = (13, 14, 15), (14, 15)  # Blackwell's types, and those of them with gaps
NEWER_LIMIT = "CUDA 13.5's header limits an extent to 2^31"
# What to do about each cause, by its id.
ADVICE = {
    "address-alignment": "This is usually a view that starts part of the way into a row. Copy it, "
    "or describe the whole tensor and move the offset into the coordinates.",
    "address-too-large": "The pointer is probably not initialised.",
    "bad-enumeration": "Check the order of the arguments, and that this one is set.",
    "bad-rank": "Merge or add axes.",
    "box-alignment": "Widen the box on axis 0.",
    "box-exceeds-shared-memory": "Use a smaller box.",
    "box-exceeds-swizzle": "Narrow the box, or use a wider swizzle or none.",
    "box-too-large": "Use a smaller tile, or load it in several boxes.",
    "descriptor-alignment": "This is about the 128 bytes of the CUtensorMap, and not about the "
    "tensor. Declare the variable that holds them with alignas(64).",
    "element-stride": "Use 1 to take every element.",
    "extent-too-large": "Split the axis, or look for a negative size.",
    "library-rule": "The library refused the arguments itself, and did not call the driver.",
    "nan-fill": "Fill with zero, or use a floating-point type.",
    "null-address": "An empty tensor often has a null address. Skip the launch for one.",
    "packed-type": "See cuTensorMapEncodeTiled on packed types.",
    "stride-alignment": "Pad the tensor's rows, so that each stride is a multiple of 16 bytes, or "
    "of 32 if the message says so.",
    "stride-overflow": "Compute strides in 64 bits.",
    "stride-too-large": "It may be unset.",
    "strided-rows": "TMA needs the elements on axis 0 to be adjacent. Make the tensor contiguous, "
    "or put its contiguous axis first.",
    "zero-box": "Use 1 for an unused axis.",
    "zero-extent": "The tensor is empty, as with a batch that has no tokens. Skip the launch.",
}


class Cause(NamedTuple):
    """One reason for a failed call: an id such as "zero-extent", what is wrong, and what to do."""

    id: str
    what: str
    advice: str


def _cause(cause_id: str, what: str) -> Cause:
    return Cause(cause_id, what, ADVICE[cause_id])


def accepted(descriptor: Descriptor) -> bool:
    """Would `cuTensorMapEncodeTiled` take these arguments?"""
    return next(violations(descriptor), None) is None


def has_packed_type(d: Descriptor) -> bool:
    """Whether the type is one of Blackwell's, whose rules we have not tested on a driver."""
    return d.dtype in PACKED


def extent_above_newer_limit(d: Descriptor) -> Cause | None:
    """The cause to give if an extent is within driver 580's limit, but above CUDA 13.5's."""
    for axis, extent in enumerate(d.shape or ()):
        if 2**31 < extent <= 2**32:
            what = f"axis {axis} has extent {extent}. Driver 580 takes that, but {NEWER_LIMIT}"
            return _cause("extent-too-large", what)
    return None


def caveats(d: Descriptor) -> list[str]:
    """Why a driver other than the one we observed might answer differently."""
    notes = [
        "Packed types need Blackwell, and we have tried none of them on a driver."
    ] * has_packed_type(d)
    return notes + [f"{NEWER_LIMIT}, so a newer driver may refuse this."] * bool(
        extent_above_newer_limit(d)
    )


def require_equal_ranks(d: Descriptor) -> int | None:
    """The rank, or None if no field shows it. Raises ValueError if the fields disagree on it."""
    ranks = {len(axes) for axes in (d.shape, d.box, d.element_strides) if axes is not None}
    if d.strides is not None and (d.strides or ranks != {0}):
        ranks.add(len(d.strides) + 1)
    if len(ranks) > 1:
        raise ValueError("box and element_strides need a value for each axis, strides one fewer")
    return min(ranks, default=None)


def violations(d: Descriptor) -> Iterator[Cause]:
    """A cause for each rule that the arguments break."""
    rank = require_equal_ranks(d)
    for name in (unknown := unknown_enumerations(d)):
        what = f"{name} is {getattr(d, name)}, which is not one of its allowed values"
        yield _cause("bad-enumeration", what)
    if unknown:
        return
    if rank is not None and not (lowest := 3 if d.interleave else 1) <= rank <= MAX_RANK:
        what = f"the rank is {rank}, and must be from {lowest} to {MAX_RANK}"
        yield _cause("bad-rank", what + " when interleaved" * bool(d.interleave))
    if d.oob_fill and d.dtype is not None and d.dtype not in FLOATS:
        what = f"NaN fill is asked for, but the type is {DATA_TYPES[d.dtype].name}"
        yield _cause("nan-fill", what)
    alignment = 32 if d.interleave == 2 or d.dtype in PADDED else 16
    yield from _address(d.address or 0, alignment)
    yield from _extents(d)
    yield from _strides(d, alignment)
    yield from _box(d)
    yield from _packing(d)


def _address(address: int, alignment: int) -> Iterator[Cause]:
    if offset := address % alignment:
        yield _cause(
            "address-alignment", f"the address is {offset} bytes past a multiple of {alignment}"
        )
    if not 0 <= address < 2**ADDRESS_BITS:
        what = f"the address {address:#x} has more than {ADDRESS_BITS} bits"
        yield _cause("address-too-large", what)


def _extents(d: Descriptor) -> Iterator[Cause]:
    for axis, extent in enumerate(d.shape or ()):
        if extent == 0:
            yield _cause("zero-extent", f"axis {axis} has extent 0")
        elif not 0 < extent <= 2**32:
            what = f"axis {axis} has extent {extent}, and the most is 2^32 ({NEWER_LIMIT})"
            yield _cause("extent-too-large", what)


def _strides(d: Descriptor, alignment: int) -> Iterator[Cause]:
    for axis, stride in enumerate(d.strides or (), start=1):
        if not 0 <= stride < 2**40:
            what = f"axis {axis} has stride {stride}, which is not below 2^40"
            yield wrapped_stride(d, axis) or _cause("stride-too-large", what)
        elif stride % alignment:
            yield Cause(
                "stride-alignment",
                f"axis {axis} has a stride of {stride} bytes, not a multiple of {alignment}",
                "The axis has extent 1, so a framework may give it any stride, but the driver "
                "checks it all the same. Replace it with an aligned one."
                if d.shape and d.shape[axis] == 1
                else f"Pad axis {axis - 1} to a multiple of {alignment} bytes.",
            )


def wrapped_stride(d: Descriptor, axis: int) -> Cause | None:
    """Recognise a count of elements that overflowed an int32 on its way to becoming bytes."""
    assert d.strides
    bits = 64 if d.dtype is None else DATA_TYPES[d.dtype].bits  # the widest can wrap the farthest
    stride = d.strides[axis - 1]
    period = 2**32 * bits // 8
    # Sign-extended, it lands under 2^64. CUTLASS multiplies by bits and divides by 8: under 2^61.
    negatives = [stride - top for top in (0, 2**61, 2**64) if -period // 2 <= stride - top < 0]
    if d.dtype is None:
        what = f"axis {axis} has stride {stride}, which is an int32 that wrapped to below zero"
        return _cause("stride-overflow", what) if negatives else None
    shape = d.shape or (0,) * (axis + 1)
    packed = shape[axis - 1] * (d.strides[axis - 2] if axis > 1 else bits // 8)
    value = negatives[0] if negatives else stride
    if (
        value
        and shape[axis] > bool(not negatives)
        and packed > value
        and (packed - value) % period == 0
    ):
        meant = packed
    elif negatives:
        meant = value + period
    else:
        return None
    return _cause(
        "stride-overflow",
        f"axis {axis} has stride {stride}, which is an int32 that wrapped to {value * 8 // bits} "
        f"elements. The stride that was meant is {meant * 8 // bits} elements, or {meant} bytes",
    )


def _box(d: Descriptor) -> Iterator[Cause]:
    for axis, size in enumerate(d.box or ()):
        if size == 0:
            yield _cause("zero-box", f"the box is 0 on axis {axis}")
        elif not 0 < size <= 256:
            what = f"the box is {size} on axis {axis}, and the most is 256"
            yield _cause("box-too-large", what)
    for axis, step in enumerate(d.element_strides or ()):
        if not 1 <= step <= 8:
            what = f"the element stride is {step} on axis {axis}, and must be from 1 to 8"
            yield _cause("element-stride", what)
    if d.dtype is None or not d.box:
        return
    row_bits = d.box[0] * DATA_TYPES[d.dtype].bits
    row = f"a row of the box (axis 0) is {row_bits / 8:g} bytes"
    if row_bits % 128:
        yield _cause("box-alignment", f"{row}, not a multiple of 16")
    if d.swizzle and not d.interleave and row_bits > 8 * (span := 16 << min(d.swizzle, 3)):
        what = f"{row}, more than the {span} of the {NAMES['swizzle'][d.swizzle]} swizzle"
        yield _cause("box-exceeds-swizzle", what)
    if (size := box_bytes(d)) > LARGEST_BOX_BYTES:
        what = f"the box holds {size} bytes, and the most is {LARGEST_BOX_BYTES}"
        yield _cause("box-exceeds-shared-memory", what)


def _packing(d: Descriptor) -> Iterator[Cause]:
    """The documented rules for Blackwell's packed types. We had no card to test them on."""
    if d.dtype not in PACKED:
        return
    name = DATA_TYPES[d.dtype].name
    multiple = 128 if d.dtype in PADDED else 2
    if d.shape and d.shape[0] % multiple:
        what = f"axis 0 has extent {d.shape[0]}, and {name} needs a multiple of {multiple}"
        yield _cause("packed-type", what)
    if d.dtype in PADDED and d.box and d.box[0] != 128:
        yield _cause("packed-type", f"the box is {d.box[0]} on axis 0, and {name} needs 128")
    if (
        d.dtype in PADDED
        and d.swizzle
        and d.swizzle not in ((3, 4) if d.dtype == 14 else (3, 4, 6))
    ):
        what = f"{name} cannot take the {NAMES['swizzle'][d.swizzle]} swizzle"
        yield _cause("packed-type", what)
    if d.dtype == 15 and d.interleave:
        yield _cause("packed-type", f"{name} cannot be interleaved")
