"""Finds the memory and the stream of an array from its __cuda_array_interface__."""

from __future__ import annotations

import math
import operator
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

NOT_CONTIGUOUS = "read_into needs a writable, C-contiguous buffer"

# NumPy's form: the byte order, a kind other than an object, a size, and a unit of time.
_TYPE = re.compile(r"[<>|=]?([biufcmMSUV])([0-9]{1,18})(\[\w+\])?")
_BYTES_IN_A_CHARACTER = 4


class CudaArray(Protocol):
    """An array in CUDA device memory, such as PyTorch's, CuPy's or Numba's."""

    @property
    def __cuda_array_interface__(self) -> Mapping[str, Any]: ...


class Memory(NamedTuple):
    """The arguments of dyad_read_range_cuda. Stream 0 is the legacy default stream."""

    address: int
    length: int
    stream: int


def memory_of(array: object, interface: Mapping[str, Any]) -> Memory:
    """Return where an array's bytes are, or raise TypeError if they cannot be filled in one run."""
    try:
        address, read_only = interface["data"]
        shape = [_unsigned(extent) for extent in interface["shape"]]
        item_size = _item_size(interface["typestr"])
        length = _unsigned(math.prod(shape) * item_size)
        contiguous = length == 0 or _is_contiguous(shape, interface.get("strides"), item_size)
        memory = Memory(_unsigned(address or 0), length, _unsigned(_stream(array, interface)))
    except (KeyError, ValueError) as error:
        raise TypeError(f"read_into cannot use this __cuda_array_interface__: {error!r}") from None
    if read_only or not contiguous or interface.get("mask") is not None:
        raise TypeError(NOT_CONTIGUOUS)
    return memory


def _unsigned(value: Any) -> int:
    # ctypes would wrap a number that does not fit.
    number = operator.index(value)
    if not 0 <= number < 2**64:
        raise ValueError(f"{number} is out of range")
    return number


def _item_size(typestr: str) -> int:
    match = _TYPE.fullmatch(typestr)
    if not match:
        raise ValueError(f"the type {typestr} is not plain bytes")
    return int(match[2]) * (_BYTES_IN_A_CHARACTER if match[1] == "U" else 1)


def _is_contiguous(shape: Sequence[int], strides: Sequence[int] | None, item_size: int) -> bool:
    if strides is None:
        return True
    if len(strides) != len(shape):
        raise ValueError("the strides do not match the shape")
    expected = item_size
    for extent, stride in zip(reversed(shape), reversed(strides)):
        if extent > 1 and stride != expected:
            return False
        expected *= extent
    return True


def _stream(array: Any, interface: Mapping[str, Any]) -> Any:
    torch = sys.modules.get("torch")
    # In a forked child PyTorch is not initialised, and the library will say why.
    if not (torch and isinstance(array, torch.Tensor) and torch.cuda.is_initialized()):
        return interface.get("stream") or 0
    # PyTorch's interface leaves out these two flags, and the stream.
    if array.is_conj() or array.is_neg():
        raise TypeError("read_into cannot fill a conjugate or negative view, whose values are not its bytes")
    return torch.cuda.current_stream(array.device).cuda_stream
