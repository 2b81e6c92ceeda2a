/* Conjugate gradients: dot products are read back, and become the next launches' scalars. */
#include "host.h"

enum { SIDE = 512, COUNT = SIDE * SIDE, GROUP_COUNT = 64 };
static const char *source = SOURCE(
    kernel void apply_laplacian(global const float *p, global float *q, int n) {
        int x = get_global_id(0), y = get_global_id(1), i = y * n + x;
        q[i] = 4.0002f * p[i] - (x > 0 ? p[i - 1] : 0) - (x < n - 1 ? p[i + 1] : 0)
                              - (y > 0 ? p[i - n] : 0) - (y < n - 1 ? p[i + n] : 0);
    }
    kernel void combine(global float *y, global const float *x, float y_scale, float x_scale) {
        int i = get_global_id(0);
        y[i] = y_scale * y[i] + x_scale * x[i];
    }
    kernel void sum_products(global const float *x, global const float *y, global float *sums,
                             local float *partial, int count) {
        int lane = get_local_id(0);
        float sum = 0;
        for (int i = get_global_id(0); i < count; i += get_global_size(0)) sum += x[i] * y[i];
        partial[lane] = sum;
        for (int stride = get_local_size(0) / 2; stride > 0; stride /= 2) {
            barrier(CLK_LOCAL_MEM_FENCE);
            if (lane < stride) partial[lane] += partial[lane + stride];
        }
        if (lane == 0) sums[get_group_id(0)] = partial[0];
    }
);
static cl_kernel combine, sum_products;
static cl_mem sums;

static float compute_dot_product(cl_mem x, cl_mem y) {
    int count = COUNT;
    float group_sums[GROUP_COUNT], total = 0;
    SET_ARG(sum_products, 0, x), SET_ARG(sum_products, 1, y), SET_ARG(sum_products, 2, sums);
    CHECK(clSetKernelArg(sum_products, 3, 4 * 128, NULL)), SET_ARG(sum_products, 4, count);
    launch_1d(sum_products, GROUP_COUNT * 128, 128);
    read_buffer(sums, sizeof group_sums, group_sums);
    for (int group = 0; group < GROUP_COUNT; group++) total += group_sums[group];
    return total;
}

static void combine_vectors(cl_mem y, cl_mem x, float y_scale, float x_scale) {
    SET_ARG(combine, 0, y), SET_ARG(combine, 1, x);
    SET_ARG(combine, 2, y_scale), SET_ARG(combine, 3, x_scale);
    launch_1d(combine, COUNT, 128);
}

int main(void) {
    int n = SIDE;
    open_device(0);
    cl_program program = build_program(source, "");
    cl_kernel laplacian = create_kernel(program, "apply_laplacian");
    combine = create_kernel(program, "combine"), sum_products = create_kernel(program, "sum_products");
    sums = create_buffer(4 * GROUP_COUNT, NULL);
    float *b = generate_floats(COUNT);
    cl_mem x = create_buffer(4 * COUNT, calloc(COUNT, 4)), q = create_buffer(4 * COUNT, NULL);
    cl_mem r = create_buffer(4 * COUNT, b), p = create_buffer(4 * COUNT, b);
    float residual = compute_dot_product(r, r);
    for (int iteration = 0; iteration < 800; iteration++) {
        SET_ARG(laplacian, 0, p), SET_ARG(laplacian, 1, q), SET_ARG(laplacian, 2, n);
        launch_2d(laplacian, n, n);
        float alpha = residual / compute_dot_product(p, q), previous_residual = residual;
        combine_vectors(x, p, 1, alpha), combine_vectors(r, q, 1, -alpha);
        residual = compute_dot_product(r, r);
        combine_vectors(p, r, residual / previous_residual, 1);
    }
    return print_checksum(compute_checksum(x, COUNT));
}
