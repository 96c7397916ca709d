"""The annotations that tell which arrays a kernel takes, so that a wheel can hold its code."""

from dataclasses import dataclass
from typing import Annotated, TypeVar

import numpy as np

T = TypeVar("T")


@dataclass(frozen=True)
class ArrayType:
    """An array's dtype and rank, and what a kernel may assume of it."""

    dtype: str
    ndim: int
    strided: bool = False  # Otherwise it is C-contiguous.
    written: bool = False


Out = Annotated[T, "written"]  # The kernel writes to the arrays in T.
Strided = Annotated[T, "strided"]  # The arrays in T need not be contiguous, which is slower.

Bool_1D = Annotated[np.ndarray, ArrayType("bool", 1)]
U8_1D = Annotated[np.ndarray, ArrayType("uint8", 1)]
U8_2D = Annotated[np.ndarray, ArrayType("uint8", 2)]
U16_1D = Annotated[np.ndarray, ArrayType("uint16", 1)]
U16_2D = Annotated[np.ndarray, ArrayType("uint16", 2)]
U32_1D = Annotated[np.ndarray, ArrayType("uint32", 1)]
U32_2D = Annotated[np.ndarray, ArrayType("uint32", 2)]
U32_3D = Annotated[np.ndarray, ArrayType("uint32", 3)]
U64_1D = Annotated[np.ndarray, ArrayType("uint64", 1)]
U64_2D = Annotated[np.ndarray, ArrayType("uint64", 2)]
I32_1D = Annotated[np.ndarray, ArrayType("int32", 1)]
I32_2D = Annotated[np.ndarray, ArrayType("int32", 2)]
I64_1D = Annotated[np.ndarray, ArrayType("int64", 1)]
I64_2D = Annotated[np.ndarray, ArrayType("int64", 2)]
I64_3D = Annotated[np.ndarray, ArrayType("int64", 3)]
F32_1D = Annotated[np.ndarray, ArrayType("float32", 1)]
F32_2D = Annotated[np.ndarray, ArrayType("float32", 2)]
F64_1D = Annotated[np.ndarray, ArrayType("float64", 1)]
F64_2D = Annotated[np.ndarray, ArrayType("float64", 2)]
F64_3D = Annotated[np.ndarray, ArrayType("float64", 3)]

Float_1D = F32_1D | F64_1D
Float_2D = F32_2D | F64_2D
