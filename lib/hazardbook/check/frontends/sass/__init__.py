"""The front end for machine code, or SASS. NVIDIA does not document it: all here is observed."""

from hazardbook.check.frontends.sass.cubin import Cubin, Function
from hazardbook.check.frontends.sass.listing import Listing
from hazardbook.check.frontends.sass.lowering import lower

__all__ = ["Cubin", "Function", "Listing", "lower"]
