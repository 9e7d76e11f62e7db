"""Finds the likely causes of a failed call, from its error code and its arguments.

The code is read first, because it often shows that the arguments were not the problem.
"""

from collections.abc import Iterable

from hazardbook.tma.descriptor import Descriptor, missing_fields, unknown_enumerations
from hazardbook.tma.error_codes import (
    INVALID_VALUE,
    NO_CONTEXT,
    NOT_SUPPORTED,
    STICKY,
    UNKNOWN,
    ErrorCode,
    describe_code,
)
from hazardbook.tma.rules import (
    Cause,
    extent_above_newer_limit,
    has_packed_type,
    violations,
    wrapped_stride,
)

FAILED_WITHOUT_CODE = Cause(
    "unexplained",
    "the call failed, but the text gives no error code, and no argument in it breaks a rule",
    "Search the log for the error code, which follows the words 'TMA descriptor', and for an "
    "earlier CUDA error.",
)


def diagnose(
    descriptor: Descriptor, errors: Iterable[ErrorCode] = (), stated: Iterable[Cause] = ()
) -> list[Cause]:
    """Why a call with these arguments failed with these codes, or would fail. Likeliest first.

    `stated` has the causes that the library named itself. Ours say more, so they replace those.
    """
    broken = list(violations(descriptor))
    explained = {cause.id for cause in broken}
    broken += [cause for cause in stated if cause.id not in explained]
    codes = [code for code in dict.fromkeys(errors) if code != 0]
    causes = [cause_of(code) for code in codes if code != INVALID_VALUE] + broken
    if INVALID_VALUE in codes and not broken:
        causes.append(
            extent_above_newer_limit(descriptor) or _refused_for_no_known_rule(descriptor)
        )
    if not unknown_enumerations(descriptor):  # a stride can wrap to a number that is legal
        wrapped = (wrapped_stride(descriptor, i + 1) for i in range(len(descriptor.strides or ())))
        causes += [cause for cause in wrapped if cause and cause not in causes]
    return causes


def cause_of(code: ErrorCode) -> Cause:
    """What an error code other than "invalid value" means, whatever the arguments were."""
    error = describe_code(code)
    if code in STICKY:
        return Cause(
            "earlier-fault",
            f"{error} is left over from a kernel that failed earlier",
            "This descriptor did not cause it: after such a fault, every CUDA call gets this "
            "error. To find the kernel, rerun with CUDA_LAUNCH_BLOCKING=1 or under "
            "compute-sanitizer.",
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
    return Cause(
        "other-error",
        f"{error} is not about the arguments",
        "Look it up under CUresult in the driver API's manual.",
    )


def _refused_for_no_known_rule(descriptor: Descriptor) -> Cause:
    what = "your driver refused these arguments, although driver 580 on Hopper accepts them"
    if missing_fields(descriptor) or has_packed_type(descriptor):
        what = (
            f"{describe_code(INVALID_VALUE)} means that an argument is wrong, but none of those "
            "in the text breaks a rule"
        )
    if descriptor.address == 0 and descriptor.shape:  # with no shape, suspect an empty tensor
        advice = "Older drivers refuse a null address. Skip the descriptor if there is no tensor."
        return Cause("null-address", f"{what}, and the address is null", advice)
    advice = "Check that the CUtensorMap is aligned to 64 bytes, and that this GPU has the type."
    if missing_fields(descriptor):
        advice = "Find the missing fields, and look for an empty tensor or an unaligned stride."
    return Cause("unexplained", what, advice)
