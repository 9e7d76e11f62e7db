"""Whether two runs of a function gave the same result."""

from functools import partial
from typing import Any


def on_host(result: Any) -> Any:
    """A copy of it, with device arrays as NumPy's."""
    if isinstance(result, dict):
        return {key: on_host(value) for key, value in result.items()}
    if isinstance(result, list | tuple):
        return [on_host(value) for value in result]
    if hasattr(result, "detach"):  # PyTorch
        is_narrow = result.is_floating_point() and "bfloat" in str(result.dtype)  # NumPy has none
        return (result.float() if is_narrow else result).detach().cpu().numpy().copy()
    if hasattr(result, "__cuda_array_interface__"):
        import cupy

        return cupy.asarray(result).get()
    return result.copy() if hasattr(result, "copy") else result


def close(expected: Any, result: Any, equal_nan: bool = False) -> bool:
    import numpy as np

    if expected is None:
        raise ValueError(
            "the function must return what it computes, or there is nothing to compare"
        )
    if isinstance(expected, dict):
        return expected.keys() == result.keys() and all(
            close(expected[k], result[k], equal_nan) for k in result
        )
    if isinstance(expected, list):
        return len(expected) == len(result) and all(
            map(partial(close, equal_nan=equal_nan), expected, result)
        )
    if np.shape(expected) != np.shape(result):
        return False
    if np.asarray(expected).dtype.kind not in "fc":
        return np.array_equal(expected, result)
    # Half the digits, since atomics reorder sums.
    tolerance = np.sqrt(np.finfo(np.asarray(expected).dtype).eps)
    scale = np.abs(expected).max(initial=0, where=np.isfinite(expected))
    return bool(np.allclose(result, expected, tolerance, scale * tolerance**2, equal_nan))
