"""Vector loads, stores and shuffles."""

import numpy as np
import pytest

import lanewise as lw
from tests.builtins.kernel_runner import (
    DTYPES,
    assert_expressions_equal,
    build_program,
    make_random_bits,
    parametrize_all_devices,
    parametrize_round_robin,
)

GLOBAL_SIZE = 37


@parametrize_round_robin([("uchar", 3), ("short", 16), ("half", 2), ("float", 3), ("int", 4), ("double", 8)])
def test_loads_and_stores_need_only_element_alignment(device, case):
    name, n = case
    source = f"""kernel void k(constant {name} *in, global {name} *out) {{
        local {name} shared[{n * GLOBAL_SIZE + 1}];
        {name} own[{n + 1}];
        size_t i = get_global_id(0);
        vstore{n}(vload{n}(i, in + 1), 0, own + 1);
        vstore{n}(vload{n}(0, own + 1), i, shared + 1);
        barrier(CLK_LOCAL_MEM_FENCE);
        vstore{n}(vload{n}({GLOBAL_SIZE - 1} - i, shared + 1), i, out + 1);
    }}"""
    data = np.arange(1 + n * GLOBAL_SIZE).astype(DTYPES[name])  # it ends with the last vector
    out = np.full(len(data) + 1, 7, data.dtype)
    build_program(source, device).k((GLOBAL_SIZE,), (GLOBAL_SIZE,), data, out)
    assert out.tolist() == [7, *data[1:].reshape(-1, n)[::-1].ravel().tolist(), 7]


@parametrize_all_devices
@pytest.mark.parametrize("name", ["uchar", "ushort", "uint"])
def test_aligned_vload3_at_the_end_of_a_buffer(device, name):
    source = f"""kernel void k(global const {name} *in, global {name} *out) {{
        {name}3 v = vload3(0, in + 4 * get_global_id(0));
        out[get_global_id(0)] = v.x ^ v.y ^ v.z;
    }}"""
    data, out = (make_random_bits(DTYPES[name], 4 * GLOBAL_SIZE - 1), np.zeros(GLOBAL_SIZE, DTYPES[name]))
    build_program(source, device).k((GLOBAL_SIZE,), None, data, out)
    np.testing.assert_array_equal(out, data[::4] ^ data[1::4] ^ data[2::4])


@parametrize_round_robin([("", 1), ("", 3), ("a", 3), ("a", 8)])
def test_half_variants_access_only_their_elements(device, case):
    aligned, n = case
    stride, form = 4 if case == ("a", 3) else n, f"{aligned}_half{n if n > 1 else ''}"
    source = f"""kernel void k(global const half *in, global half *out) {{
        size_t i = get_global_id(0);
        vstore{form}(-vload{form}(i, in), i, out);
    }}"""
    data = make_random_bits(DTYPES["half"], stride * (GLOBAL_SIZE - 1) + n)
    out = np.full_like(data, 7)
    build_program(source, device).k((GLOBAL_SIZE,), None, data, out)
    np.testing.assert_array_equal(out, np.where(np.arange(len(data)) % stride < n, -data, 7))


@parametrize_all_devices
def test_a_vector_that_ends_past_its_buffer_faults(device):
    source = "kernel void k(global float *p) { p[0] = vload3(1, p).x; }"
    with pytest.raises(lw.KernelFault):
        build_program(source, device).k((1,), None, np.zeros(5, np.float32))


@parametrize_round_robin([("char", "uchar", 16), ("float", "uint", 4), ("half", "ushort", 8), ("long", "ulong", 2)])
def test_shuffles_ignore_high_mask_bits(device, case):
    name, unsigned, n = case
    x, y = (make_random_bits(DTYPES[name], n * GLOBAL_SIZE, seed).reshape(-1, n) for seed in (1, 2))
    mask = make_random_bits(DTYPES[unsigned], n * GLOBAL_SIZE).reshape(-1, n)
    indices = mask.astype(np.intp)
    expected = {
        "shuffle(x, mask)": np.take_along_axis(x, indices % n, 1),
        "shuffle2(x, y, mask)": np.take_along_axis(np.hstack([x, y]), indices % (2 * n), 1),
        "shuffle(x.s01, mask)": np.take_along_axis(x, indices % 2, 1),
        f"shuffle2(x, y, ({unsigned}{n})({3 * n + 1}))": y[:, [1] * n],
    }
    expected = {text: array.ravel() for text, array in expected.items()}
    assert_expressions_equal(device, expected, n, x=x.ravel(), y=y.ravel(), mask=mask.ravel())
