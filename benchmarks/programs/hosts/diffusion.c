/* Explicit diffusion on a small grid: 10,000 short launches that swap two buffers. */
#include "host.h"

static const char *source = SOURCE(
    kernel void diffuse(global const float *in, global float *out, int n, float rate) {
        int x = get_global_id(0), y = get_global_id(1), i = y * n + x;
        if (x > 0 && y > 0 && x < n - 1 && y < n - 1)
            out[i] = in[i] + rate * (in[i - 1] + in[i + 1] + in[i - n] + in[i + n] - 4 * in[i]);
    }
);

int main(void) {
    int n = 256;
    float rate = 0.01f, *initial = generate_floats(n * n);
    open_device(0);
    cl_kernel kernel = create_kernel(build_program(source, ""), "diffuse");
    cl_mem grids[] = {create_buffer(4 * n * n, initial), create_buffer(4 * n * n, initial)};
    for (int step = 0; step < 10000; step++) {
        SET_ARG(kernel, 0, grids[step % 2]), SET_ARG(kernel, 1, grids[1 - step % 2]);
        SET_ARG(kernel, 2, n), SET_ARG(kernel, 3, rate);
        launch_2d(kernel, n, n);
    }
    return print_checksum(compute_checksum(grids[0], n * n));
}
