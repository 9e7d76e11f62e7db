"""The likely cause of a failure. The error code is read first: it often clears the arguments."""

from collections.abc import Iterable

from hazardbook.tma.codes import (
    INVALID_VALUE,
    NO_CONTEXT,
    NOT_SUPPORTED,
    STICKY,
    UNKNOWN,
    Code,
    spell,
)
from hazardbook.tma.descriptor import Descriptor, absent, unknown_enumerations
from hazardbook.tma.rules import Cause, past_newer_limit, untried, violations, wrapped_stride

WITHOUT_CODE = Cause(
    "unexplained",
    "the call failed, and the text gives neither its error code nor an argument that breaks a rule",
    "Look for the code, which follows the words 'TMA descriptor', and for an earlier CUDA error.",
)


def diagnose(descriptor: Descriptor, errors: Iterable[Code] = ()) -> list[Cause]:
    """Why a call with these arguments failed with these codes, or would fail. Likeliest first."""
    broken = list(violations(descriptor))
    codes = [code for code in dict.fromkeys(errors) if code != 0]
    causes = [cause_of(code) for code in codes if code != INVALID_VALUE] + broken
    if INVALID_VALUE in codes and not broken:
        causes.append(past_newer_limit(descriptor) or _legal_but_refused(descriptor))
    if not unknown_enumerations(descriptor):  # a stride can wrap to a number that is legal
        wrapped = (wrapped_stride(descriptor, i + 1) for i in range(len(descriptor.strides or ())))
        causes += [cause for cause in wrapped if cause and cause not in causes]
    return causes


def cause_of(code: Code) -> Cause:
    error = spell(code)
    if code in STICKY:
        return Cause(
            "earlier-fault",
            f"{error} is left over from a kernel that failed earlier",
            "Look for an earlier fault, and not at this descriptor: every call now gets this "
            "error. Rerun with CUDA_LAUNCH_BLOCKING=1 or under compute-sanitizer.",
        )
    if code in NO_CONTEXT:
        advice = "Call cudaSetDevice in this thread first, and do not fork after using CUDA."
        return Cause("no-context", f"{error}: the thread has no usable CUDA context", advice)
    if code == NOT_SUPPORTED:
        advice = "TMA needs sm_90 or later. Use a kernel that was written for this GPU."
        return Cause("no-tma", f"{error}: this GPU has no TMA", advice)
    if code == UNKNOWN:
        return Cause(
            "driver-lookup",
            f"{error} is what CUTLASS returns when it cannot look up the driver's function",
            "The driver is probably older than the CUDA that the library was built with. Update "
            "it, or use a build for your CUDA version.",
        )
    return Cause("other-error", f"{error} is not about the arguments", "Look it up under CUresult.")


def _legal_but_refused(descriptor: Descriptor) -> Cause:
    what = "the driver refused arguments that driver 580 on Hopper accepts"
    if absent(descriptor) or untried(descriptor):
        what = f"{spell(INVALID_VALUE)} blames the arguments, but none that is given breaks a rule"
    if descriptor.address == 0 and descriptor.shape:  # an empty tensor is likelier
        advice = "Older drivers refuse a null address. Make no descriptor for an absent tensor."
        return Cause("null-address", f"{what}, and the address is null", advice)
    advice = "Check that the CUtensorMap is aligned to 64 bytes, and that this GPU has the type."
    if absent(descriptor):
        advice = "Get the missing fields. Suspect an empty tensor, or a stride that is not aligned."
    return Cause("unexplained", what, advice)
