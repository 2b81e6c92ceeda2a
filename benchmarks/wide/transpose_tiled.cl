// Transpose through a padded local tile, so that both reads and writes are coalesced.
#define TILE 32
#define ROWS 8

__kernel void transpose_tiled(const int width, const int height, __global const float *src,
                              __global float *dst)
{
    __local float tile[TILE][TILE + 1];
    int tx = get_local_id(0), ty = get_local_id(1);
    int x = get_group_id(0) * TILE + tx;
    int y = get_group_id(1) * TILE + ty;
    for (int j = 0; j < TILE; j += ROWS)
        if (x < width && y + j < height)
            tile[ty + j][tx] = src[(y + j) * width + x];
    barrier(CLK_LOCAL_MEM_FENCE);
    x = get_group_id(1) * TILE + tx;
    y = get_group_id(0) * TILE + ty;
    for (int j = 0; j < TILE; j += ROWS)
        if (x < height && y + j < width)
            dst[(y + j) * height + x] = tile[tx][ty + j];
}
