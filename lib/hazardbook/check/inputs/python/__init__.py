"""Reading the kernels of Python programs: Numba's, CuPy's and Triton's. See docs/python.md."""
