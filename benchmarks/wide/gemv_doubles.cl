// Matrix times vector in doubles, with one row per work-item.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

__kernel void gemv_doubles(const int rows, const int columns, __global const double *matrix,
                           __global const double *x, __global double *y)
{
    int row = get_global_id(0);
    if (row < rows) {
        y[row] = 0.0;
        for (int c = 0; c < columns; c++)
            y[row] += matrix[row * columns + c] * x[c];
    }
}
