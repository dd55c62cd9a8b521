"""What needs no GPU. test/device reads into real arrays."""

import errno
import random
import types

import pytest

import pydyad
from pydyad._device import memory_of

PLAIN = {"shape": (2, 3), "typestr": "<f4", "data": (4096, False), "version": 3}


def array_with(**entries):
    return types.SimpleNamespace(__cuda_array_interface__={**PLAIN, **entries})


def test_sizes_and_layouts_agree_with_numpy():
    """NumPy's own interface has the same entries."""
    numpy = pytest.importorskip("numpy")
    choose = random.Random(1).choice
    for _ in range(3000):
        shape = [choose([0, 1, 1, 2, 3, 4]) for _ in range(choose(range(4)))]
        array = numpy.zeros(shape, choose(["?", "u1", ">i2", "f8", "c8", "S3", "U2", "M8[ns]", "i1,f4"]))
        steps = [slice(choose([0, 0, 1]), choose([None, None, 1]), choose([1, 1, 1, 2, -1])) for _ in shape]
        view = array[(*steps, ...)]
        view = choose([view, view, view.T])
        interface = {**view.__array_interface__, "strides": view.strides, "stream": 7}
        if view.flags.c_contiguous:
            assert memory_of(view, interface) == (view.ctypes.data, view.nbytes, 7)
        else:
            with pytest.raises(TypeError, match="contiguous"):
                memory_of(view, interface)


def test_any_interface_gives_a_range_or_a_type_error():
    choose = random.Random(2).choice
    atoms = [None, True, 0, 1, -1, 2**63, 2**64, 1.5, "", "<f4", "|O8", "<f" + "9" * 5000, b"<f4", "|V0"]
    accepted = 0
    for _ in range(5000):
        interface = dict(PLAIN)
        for _ in range(choose([1, 2])):
            key = choose([*PLAIN, "strides", "stream", "mask"])
            interface[key] = choose([choose(atoms), tuple(choose(atoms) for _ in range(choose(range(4))))])
        interface.pop(choose([None] * 20 + [*PLAIN]), None)
        try:
            memory = memory_of(None, interface)
        except TypeError:
            continue
        accepted += 1
        assert all(isinstance(number, int) and 0 <= number < 2**64 for number in memory)
    assert accepted > 100


@pytest.mark.parametrize(
    "entries",
    [
        {"data": (4096, True)},
        {"strides": (4, 8)},
        {"strides": (0, 4)},
        {"mask": array_with()},
        {"typestr": "|O8"},
        {"shape": (-2, -3)},
        {"shape": (2**62, 2)},
    ],
)
def test_an_unusable_array_is_refused_before_any_wait(pair, entries):
    with pytest.raises(TypeError):
        pair.consumer.read_into(pair.into / "absent", array_with(**entries))


def test_without_a_driver(pair, in_children):
    path = pair.publish("f", b"some bytes")

    def read():
        with pytest.raises(pydyad.DyadError, match="no CUDA driver") as raised:
            pair.consumer.read_into(path, array_with())
        assert raised.value.errno == errno.ENODEV
        assert pair.consumer.read_into(path, array_with(shape=(0, 3), data=(0, False))) == 0

    read()
    in_children(read)
