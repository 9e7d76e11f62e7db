"""Where CPython keeps a thread's frames, so that the recorder can read them without the GIL.

Python has no interface for that, and its structures change with each version. So the offsets are
found by searching the running interpreter's own frames for values that are known.
"""

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from types import CodeType, FrameType

from hazardbook.errors import CouldNotCheck

WORD, TAG_BITS = 8, 3
# Up to version 3.12 a thread's state points, at this offset, to a `_PyCFrame`, which has the frame.
C_FRAME = 56 if sys.version_info < (3, 13) else -1


class PythonLayout(ctypes.Structure):
    """Offsets in bytes."""

    _fields_ = (
        ("c_frame", ctypes.c_int),  # in a thread's state, or -1
        ("current_frame", ctypes.c_int),  # in the `_PyCFrame`, or else in the thread's state
        ("previous", ctypes.c_int),  # this and the next two are in a `_PyInterpreterFrame`
        ("code", ctypes.c_int),
        ("instruction", ctypes.c_int),
        ("first_instruction", ctypes.c_int),  # this and the rest are in a code object
        ("file", ctypes.c_int),
        ("name", ctypes.c_int),
    )


@cache
def python_layout() -> PythonLayout:
    """Raises CouldNotCheck if this Python is not laid out in a way that is understood."""
    try:
        return _search(sys._getframe())
    except StopIteration:
        raise CouldNotCheck(f"the frames of Python {sys.version} are not understood") from None


def _search(caller: FrameType) -> PythonLayout:
    state = ctypes.PYFUNCTYPE(ctypes.c_size_t)(("PyThreadState_Get", ctypes.pythonapi))()
    if C_FRAME >= 0:
        state = ctypes.c_size_t.from_address(state + C_FRAME).value
    thread = (ctypes.c_size_t * (2 if C_FRAME >= 0 else 32)).from_address(state)[:]  # in this frame
    own, callers, code = _inner(sys._getframe()), _inner(caller), caller.f_code
    instruction = id(code) + CodeType.__basicsize__ + caller.f_lasti
    in_frame, in_code = _words(callers, 10), _words(id(code), CodeType.__basicsize__ // WORD)
    return PythonLayout(
        C_FRAME,
        _offset(thread, lambda word: word == own),
        _offset(_words(own, 10), lambda word: word == callers),
        _offset(in_frame, lambda word: word & ~TAG_BITS == id(code)),
        _offset(in_frame, lambda word: word == instruction),
        CodeType.__basicsize__,
        _offset(in_code, lambda word: word == id(code.co_filename)),
        _offset(in_code, lambda word: word == id(code.co_name)),
    )


def _inner(frame: FrameType) -> int:
    """The `_PyInterpreterFrame`. After its head, a frame object has `f_back` and then this."""
    return _words(id(frame) + object.__basicsize__, 2)[1]


def _words(address: int, count: int) -> list[int]:
    return (ctypes.c_size_t * count).from_address(address)[:]


def _offset(words: list[int], is_it: Callable[[int], bool]) -> int:
    return next(WORD * n for n, word in enumerate(words) if is_it(word))
