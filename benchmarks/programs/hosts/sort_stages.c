/* A bitonic sort in global memory: each launch has another pair of strides. */
#include "host.h"

static const char *source = SOURCE(
    kernel void compare_exchange(global float *keys, uint run_length, uint stride) {
        uint pair = get_global_id(0), low = pair / stride * 2 * stride + pair % stride;
        float a = keys[low], b = keys[low + stride];
        bool is_ascending = (low & run_length) == 0;
        keys[low] = is_ascending ? fmin(a, b) : fmax(a, b);
        keys[low + stride] = is_ascending ? fmax(a, b) : fmin(a, b);
    }
);

int main(void) {
    unsigned count = 1 << 21;
    open_device(0);
    cl_kernel kernel = create_kernel(build_program(source, ""), "compare_exchange");
    cl_mem keys = create_buffer(4 * count, generate_floats(count));
    SET_ARG(kernel, 0, keys);
    for (unsigned run_length = 2; run_length <= count; run_length *= 2)
        for (unsigned stride = run_length / 2; stride; stride /= 2) {
            SET_ARG(kernel, 1, run_length), SET_ARG(kernel, 2, stride);
            launch_1d(kernel, count / 2, 128);
            CHECK(clFinish(queue));
        }
    return print_checksum(compute_checksum(keys, count));
}
