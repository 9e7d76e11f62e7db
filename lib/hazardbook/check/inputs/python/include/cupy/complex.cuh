// Stands in for CuPy's header of this name where CuPy is not installed, with libcu++'s numbers.
#pragma once

#include <cuda/std/complex>

using cuda::std::complex;

namespace thrust {
using cuda::std::abs, cuda::std::arg, cuda::std::complex, cuda::std::conj, cuda::std::cos,
    cuda::std::exp, cuda::std::log, cuda::std::norm, cuda::std::polar, cuda::std::pow,
    cuda::std::sin, cuda::std::sqrt;
}
