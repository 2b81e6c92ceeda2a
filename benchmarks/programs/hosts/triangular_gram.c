/* The Gram matrix of a table's columns: one long launch with a triangular loop nest. */
#include "host.h"

static const char *source = SOURCE(
    kernel void multiply_columns(global const float *table, global float *gram, int rows, int columns) {
        int first = get_global_id(0);
        if (first >= columns) return;
        for (int second = first; second < columns; second++) {
            gram[first * columns + second] = 0;
            for (int row = 0; row < rows; row++)
                gram[first * columns + second] += table[row * columns + first] * table[row * columns + second];
            gram[second * columns + first] = gram[first * columns + second];
        }
    }
);

int main(void) {
    int rows = 1000, columns = 1200;
    open_device(0);
    cl_kernel kernel = create_kernel(build_program(source, ""), "multiply_columns");
    cl_mem table = create_buffer(4 * rows * columns, generate_floats(rows * columns));
    cl_mem gram = create_buffer(4 * columns * columns, NULL);
    SET_ARG(kernel, 0, table), SET_ARG(kernel, 1, gram);
    SET_ARG(kernel, 2, rows), SET_ARG(kernel, 3, columns);
    launch_1d(kernel, columns, 64);
    return print_checksum(compute_checksum(gram, columns * columns));
}
