"""The sweeps whose results are in version1.db. Their paths are relative, since keys hold them."""

import numpy as np

import lanewise as lw

SOURCE = """// é
kernel void k(global float *x, float step, local int *tile, image2d_t image, sampler_t s) {
    x[get_global_id(0)] += step + read_imagef(image, s, (int2)(0, 0)).x + UNUSED * 0;
}
"""
FILE_SOURCE = """kernel void k(global const float *x, global float *y, float step) {
    y[get_global_id(0)] = x[get_global_id(0)] + step;
}
"""
COMMAND = "sweep k.cl --global 64 --local 8..16:x2 --mode check x=x.npy y=zeros:64 step=2 --json -"
PYTHON_SWEEPS = {
    "check": {"mode": "check", "local_sizes": [None, 8]},
    "explain": {"gpus": ["hd7970", "h200"], "settings": {"clock": ["1GHz", "2GHz"]}},
}


def write_input_files():
    np.save("x.npy", np.arange(64, dtype="f4"))
    with open("k.cl", "w") as file:
        file.write(FILE_SOURCE)


def run_python_sweep(name, store):
    arguments = {"x": np.arange(64, dtype="f4"), "step": 1.5, "tile": lw.Local(16)}
    arguments |= {"image": lw.Image(np.ones((2, 2, 4), "f4")), "s": lw.Sampler()}
    options = {"defines": {"UNUSED": 1}, "store": store, "progress": False, **PYTHON_SWEEPS[name]}
    return lw.sweep(source=SOURCE, size=64, arguments=arguments, **options)
