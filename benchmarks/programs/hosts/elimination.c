/* Gaussian elimination: two launches per pivot, whose sizes and scalars change every time. */
#include "host.h"

static const char *source = SOURCE(
    kernel void compute_factors(global const float *a, global float *factors, int n, int pivot) {
        int row = pivot + 1 + get_global_id(0);
        if (row < n) factors[row] = a[row * n + pivot] / a[pivot * n + pivot];
    }
    kernel void subtract_rows(global float *a, global const float *factors, int n, int pivot) {
        int column = pivot + get_global_id(0), row = pivot + 1 + get_global_id(1);
        if (row < n && column < n) a[row * n + column] -= factors[row] * a[pivot * n + column];
    }
);

int main(void) {
    int n = 1536;
    open_device(0);
    cl_program program = build_program(source, "");
    cl_kernel kernels[] = {
        create_kernel(program, "compute_factors"), create_kernel(program, "subtract_rows")};
    float *matrix = generate_floats(n * n);
    for (int i = 0; i < n; i++) matrix[i * n + i] += n;
    cl_mem a = create_buffer(4 * n * n, matrix), factors = create_buffer(4 * n, NULL);
    for (int pivot = 0; pivot < n - 1; pivot++) {
        for (int k = 0; k < 2; k++) {
            SET_ARG(kernels[k], 0, a), SET_ARG(kernels[k], 1, factors);
            SET_ARG(kernels[k], 2, n), SET_ARG(kernels[k], 3, pivot);
        }
        launch_1d(kernels[0], n - pivot - 1, 64);
        launch_2d(kernels[1], n - pivot, n - pivot - 1);
    }
    return print_checksum(compute_checksum(a, n * n));
}
