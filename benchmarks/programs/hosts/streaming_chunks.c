/* A signal filter on 3,000 chunks of varying length, each with new buffers and small copies. */
#include "host.h"

static const char *source = SOURCE(
    kernel void convolve(global const float *in, global float *out, constant float *taps,
                         int tap_count, int count) {
        int i = get_global_id(0);
        if (i >= count) return;
        float sum = 0;
        for (int tap = 0; tap < tap_count; tap++) sum += taps[tap] * in[i + tap];
        out[i] = sum;
    }
);

int main(void) {
    int tap_count = 48;
    open_device(0);
    cl_kernel kernel = create_kernel(build_program(source, ""), "convolve");
    cl_mem taps = create_buffer(4 * tap_count, generate_floats(tap_count));
    float *signal = generate_floats(1 << 15);
    double checksum = 0;
    for (int chunk = 0; chunk < 3000; chunk++) {
        int count = 2000 + generate_random_bits() % 8000;
        cl_mem in = create_buffer(4 * (count + tap_count), NULL), out = create_buffer(4 * count, NULL);
        write_buffer(in, 4 * (count + tap_count), signal + chunk);
        SET_ARG(kernel, 0, in), SET_ARG(kernel, 1, out), SET_ARG(kernel, 2, taps);
        SET_ARG(kernel, 3, tap_count), SET_ARG(kernel, 4, count);
        launch_1d(kernel, count, 64);
        checksum += compute_checksum(out, count);
        CHECK(clReleaseMemObject(in)), CHECK(clReleaseMemObject(out));
    }
    return print_checksum(checksum);
}
