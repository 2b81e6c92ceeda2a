/* A library's self-tuning: one matrix product is built with several -D options, and launched. */
#include "host.h"

static const char *source = SOURCE(
    kernel void multiply(global const float *a, global const float *b, global float *c, int n) {
        local float a_tile[16 * ROWS][DEPTH], b_tile[DEPTH][16];
        int x = get_local_id(0), y = get_local_id(1), column = get_global_id(0);
        int first_row = get_group_id(1) * 16 * ROWS;
        float sums[ROWS] = {0};
        for (int start = 0; start < n; start += DEPTH) {
            for (int k = 0; k < DEPTH; k += 16) {
                b_tile[k + y][x] = b[(start + k + y) * n + column];
                for (int r = 0; r < ROWS; r++)
                    a_tile[16 * r + y][k + x] = a[(first_row + 16 * r + y) * n + start + k + x];
            }
            barrier(CLK_LOCAL_MEM_FENCE);
            for (int k = 0; k < DEPTH; k++)
                for (int r = 0; r < ROWS; r++) sums[r] += a_tile[16 * r + y][k] * b_tile[k][x];
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        for (int r = 0; r < ROWS; r++) c[(first_row + 16 * r + y) * n + column] = sums[r];
    }
);

int main(void) {
    int n = 512;
    open_device(0);
    cl_mem a = create_buffer(4 * n * n, generate_floats(n * n)), c = create_buffer(4 * n * n, NULL);
    cl_mem b = create_buffer(4 * n * n, generate_floats(n * n));
    double checksum = 0;
    for (int rows = 1; rows <= 8; rows *= 2)
        for (int depth = 16; depth <= 32; depth *= 2) {
            char options[64];
            sprintf(options, "-DROWS=%d -DDEPTH=%d", rows, depth);
            cl_program program = build_program(source, options);
            cl_kernel kernel = create_kernel(program, "multiply");
            SET_ARG(kernel, 0, a), SET_ARG(kernel, 1, b), SET_ARG(kernel, 2, c), SET_ARG(kernel, 3, n);
            for (int repeat = 0; repeat < 3; repeat++) launch_2d(kernel, n, n / rows);
            checksum += compute_checksum(c, n * n);
            CHECK(clReleaseKernel(kernel)), CHECK(clReleaseProgram(program));
        }
    return print_checksum(checksum);
}
