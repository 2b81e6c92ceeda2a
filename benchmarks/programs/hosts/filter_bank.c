/* An image pipeline of 40 generated kernels in one program, each launched once. */
#include "host.h"

enum { KERNEL_COUNT = 40 };
static const char *const tone_curves[] = {
    "sqrt(fabs(sum))", "1 / (1 + exp(-sum))", "clamp(2 * sum - 0.5f, 0.0f, 1.0f)",
    "sum > center ? sum : 0.5f * center", "log(1 + sum * sum)"};

int main(void) {
    int width = 1024, height = 768;
    static char source[1 << 16];
    char *end = source, name[32];
    for (int k = 0; k < KERNEL_COUNT; k++)
        end += sprintf(end,
            "kernel void filter%d(global const float *in, global float *out, int w, int h) {\n"
            "    int x = get_global_id(0), y = get_global_id(1);\n"
            "    if (x >= w || y >= h) return;\n"
            "    float center = in[y * w + x], sum = 0;\n"
            "    for (int d = -%d; d <= %d; d++)\n"
            "        sum += in[clamp(y + d * %d, 0, h - 1) * w + clamp(x + d * %d, 0, w - 1)];\n"
            "    sum /= %d;\n"
            "    out[y * w + x] = mix(center, %s, 0.1f);\n"
            "}\n", k, 1 + k % 4, 1 + k % 4, k % 3, 1 + k / 12, 3 + k % 4 * 2, tone_curves[k % 5]);
    open_device(0);
    cl_program program = build_program(source, "");
    cl_mem images[] = {create_buffer(4 * width * height, generate_floats(width * height)),
                       create_buffer(4 * width * height, NULL)};
    for (int k = 0; k < KERNEL_COUNT; k++) {
        sprintf(name, "filter%d", k);
        cl_kernel kernel = create_kernel(program, name);
        SET_ARG(kernel, 0, images[k % 2]), SET_ARG(kernel, 1, images[1 - k % 2]);
        SET_ARG(kernel, 2, width), SET_ARG(kernel, 3, height);
        launch_2d(kernel, width, height);
        CHECK(clReleaseKernel(kernel));
    }
    return print_checksum(compute_checksum(images[KERNEL_COUNT % 2], width * height));
}
