"""Images against the specification's formulas in NumPy, and against PoCL."""

import itertools

import numpy as np
import pytest

import lanewise as lw
from lanewise.builtins.image_formats import CHANNEL_DATA_TYPES, CHANNEL_ORDERS, PIXEL_SIZES
from tests.builtins import pocl
from tests.builtins.kernel_runner import (
    build_program,
    make_random_bits,
    parametrize_all_devices,
    parametrize_round_robin,
)

SAMPLERS = [
    (normalized, addressing, filter)
    for normalized in (False, True)
    for addressing in ("clamp_to_edge", "clamp", "repeat", "mirrored_repeat")[: 2 + 2 * normalized]
    for filter in ("nearest", "linear")
]
SHAPES = {"1d": (8,), "1d_array": (3, 8), "2d": (4, 8), "2d_array": (3, 4, 8), "3d": (2, 4, 8)}
PACKED_WIDTHS = {"565": (5, 6, 5), "555": (5, 5, 5), "101010": (10, 10, 10)}
# Multiples of 1/64 times sizes that are powers of two are exact, so ties fall as specified.
SAMPLE_POINTS = np.random.default_rng(0).integers(-150, 150, (96, 4)).astype(np.float32) / 64
SAMPLE_POINTS[::2] *= 4


def format_coordinate(axes, vector):
    return f"{vector}.{['x', 'xy', 'xyzw'][axes - 1]}"


def make_sampling_source(kind):
    return f"""kernel void k(
        read_only image{kind}_t image, sampler_t sampler, global float4 *at, global float4 *out
    ) {{
        int i = get_global_id(0);
        out[i] = read_imagef(image, sampler, {format_coordinate(len(SHAPES[kind]), "at[i]")});
    }}"""


def run_sampling_kernel(program, image, sampler):
    out = np.zeros_like(SAMPLE_POINTS)
    program.k((len(out),), None, image, lw.Sampler(*sampler), SAMPLE_POINTS, out)
    return out


def compute_taps(s, size, normalized, addressing, filter):
    """Return the (index, weight) pairs along one axis. An out-of-range index is the border."""
    if addressing == "repeat":
        s %= 1
    elif addressing == "mirrored_repeat":
        s = min(s % 2, -s % 2)
    u = s * size if normalized else s
    if filter == "nearest":
        pairs = [(int(u // 1), 1)]
    else:
        index, fraction = divmod(u - 0.5, 1)
        pairs = [(int(index), 1 - fraction), (int(index) + 1, fraction)]
    if addressing == "clamp":
        return pairs
    return [(i % size if addressing == "repeat" else min(max(i, 0), size - 1), w) for i, w in pairs]


def sample_reference(pixels, point, sampler, layered):
    sizes = pixels.shape[-2::-1]
    axes = [compute_taps(s, size, *sampler) for s, size in zip(point, sizes, strict=False)]
    if layered:
        axes[-1] = [(min(max(round(point[len(sizes) - 1]), 0), sizes[-1] - 1), 1)]
    color = np.zeros(4)
    for corner in itertools.product(*axes):
        indices, weights = zip(*corner, strict=True)
        if all(0 <= i < size for i, size in zip(indices, sizes, strict=True)):
            color += np.prod(weights) * pixels[indices[::-1]]
    return color


@parametrize_round_robin(SHAPES)
def test_addressing_and_filtering(device, case):
    pixels = np.random.default_rng(1).random((*SHAPES[case], 4), np.float32)
    program = build_program(make_sampling_source(case), device)
    sampler_subset = SAMPLERS[list(SHAPES).index(case) :: 5]
    for sampler in SAMPLERS if device == "interpreter" else sampler_subset:
        expected = [sample_reference(pixels, p, sampler, "array" in case) for p in SAMPLE_POINTS.tolist()]
        actual = run_sampling_kernel(program, lw.Image(pixels), sampler)
        np.testing.assert_allclose(actual, expected, 0, 1e-6, err_msg=str(sampler))


def test_sampling_matches_pocl():
    formats = [("RGBA", "UNORM_INT16"), ("BGRA", "UNORM_INT8"), ("RGBA", "SNORM_INT8")]
    images = [
        (make_random_bits(np.dtype(CHANNEL_DATA_TYPES[type].dtype), 128).reshape(4, 8, 4), order, type)
        for order, type in formats
    ]
    source = make_sampling_source("2d")
    expected = pocl.call_in_subprocess(pocl.sample_images, source, images, SAMPLERS, SAMPLE_POINTS)
    program = lw.compile(source, device="interpreter")
    for image, row in zip(images, expected, strict=True):
        for sampler, colors in zip(SAMPLERS, row, strict=True):
            actual = run_sampling_kernel(program, lw.Image(*image), sampler)
            np.testing.assert_allclose(actual, colors, 0, 1e-6, err_msg=f"{image[1:]} {sampler}")


def get_channel_layout(order, type):
    """Return the components that each channel holds, and their bit widths if packed."""
    channels = {"INTENSITY": ["RGBA"], "LUMINANCE": ["RGB"]}.get(order, order)
    widths = PACKED_WIDTHS.get(type.rpartition("_")[2])
    return [["RGBA".index(letter) for letter in channel] for channel in channels], widths


def decode_pixels(pixels, order, type):
    channels, widths = get_channel_layout(order, type)
    if widths:
        shifts = np.array([widths[1] + widths[2], widths[2], 0])
        pixels = (pixels >> shifts) % 2 ** np.array(widths) / (2 ** np.array(widths) - 1)
    elif "NORM" in type:
        pixels = np.maximum(pixels / np.iinfo(pixels.dtype).max, -1)
    colors = np.tile([0.0, 0, 0, 1], (len(pixels), 1))
    for k, components in enumerate(channels):
        colors[:, components] = pixels[:, [k]]
    return colors


def encode_pixels(colors, order, type, dtype):
    channels, widths = get_channel_layout(order, type)
    values = colors[:, [components[0] for components in channels]]
    if widths:
        scaled = np.nan_to_num(values).clip(0, 1) * np.float32(2 ** np.array(widths) - 1)
        red, green, blue = np.rint(scaled).astype(dtype).T[..., None]
        return (red << widths[1] | green) << widths[2] | blue
    if dtype.kind == "f":
        return values.astype(dtype)
    limits = np.iinfo(dtype)
    if "NORM" in type:
        values = np.rint(np.nan_to_num(values) * np.float32(limits.max))
    return values.astype(float).clip(limits.min, limits.max).astype(dtype)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@parametrize_round_robin(CHANNEL_DATA_TYPES)
def test_image_formats(device, case):
    dtype = np.dtype(CHANNEL_DATA_TYPES[case].dtype)
    kinds = {"SIGNED": ("i", "int", "i4"), "UNSIGNED": ("ui", "uint", "u4")}
    letter, name, color_type = kinds.get(case.partition("_")[0], ("f", "float", "f4"))
    source = f"""kernel void k(read_write image2d_t image, global {name}4 *colors) {{
        int2 at = (int2)(get_global_id(0), get_global_id(1));
        {name}4 old = read_image{letter}(image, at);
        write_image{letter}(image, at, colors[get_global_linear_id()]);
        colors[get_global_linear_id()] = old;
    }}"""
    program, rng = build_program(source, device), np.random.default_rng(2)
    orders = [k for k, order in CHANNEL_ORDERS.items() if (order.code, CHANNEL_DATA_TYPES[case].code) in PIXEL_SIZES]
    for order in orders if device == "interpreter" else rng.choice(orders, 1).tolist():
        count = 1 if order == "RGB" else len(get_channel_layout(order, case)[0])
        pixels = make_random_bits(dtype, 35 * count).reshape(35, count)
        if dtype.kind != "f":
            pixels[:2] = [[np.iinfo(dtype).min], [np.iinfo(dtype).max]]
        if letter == "f":
            colors = rng.uniform(-1.2, 1.2, (35, 4)).astype(np.float32)
            colors[:3] = [[np.nan], [np.inf], [-1e9]]
        else:
            colors = make_random_bits(np.dtype(color_type), 140).reshape(35, 4)
            colors >>= rng.integers(0, 32, colors.shape, colors.dtype)
        read, written = (decode_pixels(pixels, order, case), encode_pixels(colors, order, case, dtype))
        program.k((7, 5), None, lw.Image(pixels.reshape(5, 7, count), order, case), colors)
        np.testing.assert_array_equal(pixels, written, order)
        np.testing.assert_allclose(colors, read, 1.2e-7 if "NORM" in case else 0, err_msg=order)
        np.testing.assert_array_equal(colors[abs(read) == 1], read[abs(read) == 1], order)


@parametrize_round_robin([*SHAPES, "1d_buffer"])
def test_queries_and_writes_in_every_shape(device, case):
    shape = SHAPES.get(case, (8,))
    queries = {"width(in)": 8, "channel_order(in)": 0x10B2, "channel_data_type(in)": 0x10DE}
    if "array" in case:
        queries["array_size(in)"] = 3
    if case[0] != "1":
        queries |= {"height(in)": 4, "dim(in).x": 8, "dim(in).y": 4}
    if case == "3d":
        queries |= {"depth(in)": 2, "dim(in).z": 2, "dim(in).w": 0}
    coordinates = format_coordinate(len(shape), "(int4)(get_global_id(0), get_global_id(1), get_global_id(2), 0)")
    source = f"""kernel void k(image{case}_t in, write_only image{case}_t out, global int *facts) {{
        write_imageh(out, {coordinates} - 1, read_imageh(in, {coordinates} - 1).wzyx);
        if (get_global_linear_id()) return;
        {" ".join(f"*facts++ = get_image_{query};" for query in queries)}
    }}"""
    pixels = np.arange(2 * np.prod(shape), dtype=np.float32).reshape(*shape, 2)
    out, query_results = np.zeros((*shape, 4), np.float16), np.zeros(len(queries), np.int32)
    with_margin = tuple(size + 2 for size in shape[::-1])
    build_program(source, device).k(with_margin, None, lw.Image(pixels, "RG"), lw.Image(out), query_results)
    assert query_results.tolist() == list(queries.values())
    assert (out[..., :2] == [1, 0]).all()
    np.testing.assert_array_equal(out[..., 2:], pixels[..., ::-1])


@parametrize_all_devices
def test_a_constant_sampler_with_integer_coordinates(device):
    source = """constant sampler_t border = CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;
    kernel void k(image2d_t image, global uint4 *out) {
        int i = get_global_id(0);
        out[i] = read_imageui(image, border, (int2)(i - 1, 1));
    }"""
    out = np.zeros((4, 4), np.uint32)
    build_program(source, device).k((4,), None, lw.Image(np.uint8([[1, 2], [3, 200]]), "R"), out)
    assert out.tolist() == [[red, 0, 0, 1] for red in (0, 3, 200, 0)]


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: lw.Image(np.zeros((4, 4, 3), "u1")), r"shape \(..., width, 4\), not \(4, 4, 3\)"),
        (lambda: lw.Image(np.zeros((4, 4))), "cannot hold float64"),
        (lambda: lw.Image(np.zeros((4, 4), "f4").T), "C-contiguous"),
        (lambda: lw.Image(np.zeros((0, 4), "f4")), "none empty"),
        (lambda: lw.Image(np.zeros((4, 4), "f4"), "CMYK"), "unknown channel order 'CMYK'"),
        (lambda: lw.Image(np.zeros((4, 4), "f4"), "BGRA", "FLOAT"), "cannot have the data type"),
        (lambda: lw.Image(np.zeros((4, 4), "f4"), "R", "UNORM_INT8"), "uint8 data, not float32"),
        (lambda: lw.Sampler(addressing="repeat"), "needs normalized=True"),
        (lambda: lw.Sampler(filter="cubic"), "choose from nearest, linear"),
    ],
)
def test_invalid_images_and_samplers_are_rejected(make, problem):
    with pytest.raises(lw.LaunchError, match=problem):
        make()
