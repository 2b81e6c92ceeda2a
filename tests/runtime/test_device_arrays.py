"""Copying, pickling and exchanging arrays."""

import copy
import pickle

import numpy as np
import pytest
from helpers.kernels import compile_kernel

import lanewise as lw
from lanewise.cli.argument_parsing import load_array, save_array

PADDED = np.dtype([("tag", "u1"), ("value", "f8")], align=True)


def make_padded_array(count):
    return np.frombuffer(np.random.default_rng(0).bytes(16 * count), PADDED)


def copy_by_pickling(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, copy_by_pickling])
def test_duplicate_owns_its_memory(duplicate):
    original = lw.to_device(np.zeros((8, 8), np.int32))
    result = duplicate(original)
    compile_kernel("global int *a", "a[i] += 1;")(64, None, result)
    assert result.device is original.device and result.shape == (8, 8)
    assert (original.numpy() == 0).all() and (result.numpy() == 1).all()
    records = make_padded_array(5)
    assert duplicate(lw.to_device(records)).numpy().tobytes() == records.tobytes()
    with pytest.raises(TypeError, match="raw address"):
        duplicate(original.memory)


def test_deep_copy_of_a_launched_program_runs():
    program = lw.compile("kernel void k(global int *a) { a[get_global_id(0)] += 1; }")
    a = np.zeros(4, np.int32)
    program.k(4, None, a)
    duplicate = copy.deepcopy(program)
    del program
    duplicate.k(4, None, a)
    assert (a == 2).all()


def test_numpy_conversions_follow_the_copy_argument():
    array = lw.to_device(np.arange(4, dtype=np.int32))
    views = [np.asarray(array), np.asarray(array, copy=False), np.from_dlpack(array)]
    copies = [np.array(array), np.asarray(array, float), np.from_dlpack(array, copy=True)]
    array.write(np.full(4, 9, np.int32))
    assert all(view.tolist() == [9] * 4 for view in views)
    assert all(each.tolist() == [0, 1, 2, 3] for each in copies)


class LegacyProducer:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class VersionedProducer(LegacyProducer):
    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


def test_dlpack_memory_is_writable_unless_flagged():
    k, a = compile_kernel("global int *a", "a[i] += 1;"), np.zeros(4, np.int32)
    k(4, None, LegacyProducer(a))
    k(4, None, VersionedProducer(a))
    assert (a == 2).all()
    a.flags.writeable = False
    with pytest.raises(lw.LaunchError, match="read-only"):
        k(4, None, VersionedProducer(a))


@pytest.mark.parametrize("count", [3, 5000])
@pytest.mark.parametrize("byte_order", ["<", ">"])
def test_npy_files_keep_struct_padding(count, byte_order, tmp_path):
    records, path = make_padded_array(count), str(tmp_path / "a.npy")
    save_array(records.view(PADDED.newbyteorder(byte_order)), path)
    expected = records.view("u1").reshape(count, 16).copy()
    if byte_order == ">":
        expected[:, 8:] = expected[:, :7:-1]
    assert load_array(path).tobytes() == expected.tobytes()


def test_strided_structs_keep_their_padding():
    records = make_padded_array(6)
    expected = records.view("u1").reshape(6, 16)[::2]
    assert lw.to_device(records[::2]).numpy().tobytes() == expected.tobytes()
