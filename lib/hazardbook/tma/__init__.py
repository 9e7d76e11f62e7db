"""`hazardbook tma`: explains why the driver refused to make a TMA descriptor. It needs no CUDA.

A descriptor, or tensor map, is the 128 bytes that `cuTensorMapEncodeTiled` makes from a tensor's
shape and strides. `reading` finds descriptors in a text, with one reader for each form: `logs`,
`dumps` and `json_objects`, and `collecting` merges the equal ones. `rules` says which arguments the
driver refuses, `diagnosis` weighs that with the error code, and `printing` writes the result.
"""

from hazardbook.tma.descriptor import Descriptor, compare, decode
from hazardbook.tma.diagnosis import diagnose
from hazardbook.tma.reading import read
from hazardbook.tma.rules import accepted

__all__ = ["Descriptor", "accepted", "compare", "decode", "diagnose", "read"]
