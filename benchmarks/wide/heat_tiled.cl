// One step of the heat equation in doubles, from a local tile with a halo. Outside is zero.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define TILE 16

__kernel void heat_tiled(const int width, const int height, const double alpha,
                         __global const double *src, __global double *dst)
{
    __local double tile[TILE + 2][TILE + 2];
    int x = get_global_id(0), y = get_global_id(1);
    int tx = get_local_id(0) + 1, ty = get_local_id(1) + 1;
    int at = y * width + x;
    tile[ty][tx] = src[at];
    if (tx == 1)
        tile[ty][0] = x > 0 ? src[at - 1] : 0.0;
    if (tx == TILE)
        tile[ty][TILE + 1] = x < width - 1 ? src[at + 1] : 0.0;
    if (ty == 1)
        tile[0][tx] = y > 0 ? src[at - width] : 0.0;
    if (ty == TILE)
        tile[TILE + 1][tx] = y < height - 1 ? src[at + width] : 0.0;
    barrier(CLK_LOCAL_MEM_FENCE);
    double around = tile[ty][tx - 1] + tile[ty][tx + 1] + tile[ty - 1][tx] + tile[ty + 1][tx];
    dst[at] = tile[ty][tx] + alpha * (around - 4.0 * tile[ty][tx]);
}
