"""arrays.py LIBRARY PATH ORIGINAL: reads into one library's arrays on a real GPU."""

import errno
import os
import sys
import traceback
import types
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy

import pydyad

library, path, original = sys.argv[1], sys.argv[2], Path(sys.argv[3]).read_bytes()
dyad = pydyad.Dyad.connect()
SIZE = 5 * 2**20
# Some tenths of a second, in which a read that did not wait would be over.
CYCLES = 10**9


def raises(kind, buffer):
    try:
        dyad.read_into(path, buffer)
    except kind as error:
        return error
    raise AssertionError(f"{buffer!r} was accepted")


def check(array, to_host, offset=0):
    count = dyad.read_into(path, array, offset)
    data = to_host(array).tobytes()
    assert count == min(len(data), len(original) - offset)
    assert data[:count] == original[offset : offset + count]


def check_any_library(make, to_host):
    """make gives a device array like a NumPy one."""
    for dtype in ("u1", "f2", "f4", "i8", "c16"):
        check(make(numpy.zeros((3, 1, 1001), dtype)), to_host, 13)
    check(make(numpy.zeros(len(original) + 1, "u1")), to_host, 1)
    check(make(numpy.zeros(0, "f4")), to_host)

    whole = make(numpy.zeros((8, SIZE // 8 + 1), "u1"))
    rows = [whole[row] for row in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda row: dyad.read_into(path, rows[row], row * (SIZE // 8 + 1)), range(8)))
    assert to_host(whole).tobytes() == original[: SIZE + 8]

    raises(TypeError, whole[:, ::2])
    raises(TypeError, whole[:, 1:])
    interface = whole.__cuda_array_interface__
    short = types.SimpleNamespace(__cuda_array_interface__={**interface, "shape": (2**40,), "strides": None})
    assert raises(pydyad.DyadError, short).errno == errno.EINVAL

    if (child := os.fork()) == 0:
        try:
            if library == "cupy":  # it fails by itself, as it is asked for the interface
                assert "initialization" in str(raises(RuntimeError, whole))
                whole = types.SimpleNamespace(__cuda_array_interface__=interface)
            os._exit(raises(pydyad.DyadError, whole).errno != errno.ENOTSUP)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def check_waits(array, overwrite_late, synchronize, to_host):
    for _ in range(2):  # the first round may spend its time on compiling
        overwrite_late()
        dyad.read_into(path, array)
        synchronize()
        assert to_host(array).tobytes() == original[:SIZE]


def with_torch():
    import torch

    def to_host(tensor):
        return tensor.cpu().view(torch.uint8).numpy() if tensor.numel() else numpy.zeros(0)

    check_any_library(lambda array: torch.from_numpy(array).cuda(), to_host)
    check(torch.empty(1001, dtype=torch.bfloat16, device="cuda"), to_host)
    weights = torch.nn.Linear(100, 100, device="cuda").weight
    raises(RuntimeError, weights)
    check(weights.detach(), to_host)
    raises(TypeError, torch.zeros(2, dtype=torch.complex64, device="cuda").conj())

    def overwrite_late():
        torch.cuda._sleep(CYCLES)
        tensor.zero_()

    # With expandable segments, this spans several mappings.
    check(torch.empty(64 * 2**20, dtype=torch.uint8, device="cuda"), to_host)
    tensor = torch.empty(SIZE, dtype=torch.uint8, device="cuda")
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            check_waits(tensor, overwrite_late, torch.cuda.synchronize, to_host)


def with_cupy():
    import cupy

    check_any_library(cupy.asarray, cupy.asnumpy)
    body = f"long long end = clock64() + {CYCLES}LL; while (clock64() < end); p[0] = p[1] = 0;"
    late = cupy.RawKernel(f'extern "C" __global__ void late(char *p) {{ {body} }}', "late")
    for allocator in (cupy.cuda.alloc, cupy.cuda.malloc_async, cupy.cuda.malloc_managed):
        array = cupy.ndarray(SIZE, "u1", allocator(SIZE))
        for stream in (cupy.cuda.Stream.null, cupy.cuda.Stream.ptds, cupy.cuda.Stream(non_blocking=True)):
            with stream:
                check_waits(array, partial(late, (1,), (1,), (array,)), stream.synchronize, cupy.asnumpy)


def with_numba():
    from numba import cuda

    def to_host(array):
        return array.copy_to_host()

    def overwrite_late(array, stream):
        for _ in range(300):
            ballast[0].copy_to_device(ballast[1], stream=stream)
        array.copy_to_device(zeros, stream=stream)

    check_any_library(cuda.to_device, to_host)
    zeros, own = cuda.to_device(numpy.zeros(SIZE, "u1")), cuda.stream()
    ballast = [cuda.device_array(2**29, "u1") for _ in range(2)]
    for named, stream in ((0, cuda.default_stream()), (own, own)):
        array = cuda.device_array(SIZE, "u1", stream=named)
        check_waits(array, partial(overwrite_late, array, stream), cuda.synchronize, to_host)
    check(cuda.mapped_array(SIZE, "u1"), numpy.asarray, 3)
    check(cuda.managed_array(SIZE, "u1"), numpy.asarray, 3)


{"torch": with_torch, "cupy": with_cupy, "numba": with_numba}[library]()
