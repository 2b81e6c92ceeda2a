// C = A * B, all n x n. A work-item makes one element.

kernel void naive(int n, global const float *a,
                  global const float *b, global float *c)
{
    int col = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int k = 0; k < n; k++)
        sum += a[row * n + k] * b[k * n + col];
    c[row * n + col] = sum;
}

#define TILE 16

// Each group copies a tile of A and of B to local memory. n is a multiple of TILE.
__attribute__((reqd_work_group_size(TILE, TILE, 1)))
kernel void tiled(int n, global const float *a,
                  global const float *b, global float *c)
{
    local float as[TILE][TILE], bs[TILE][TILE];
    int col = get_global_id(0), row = get_global_id(1);
    int x = get_local_id(0), y = get_local_id(1);
    float sum = 0;
    for (int base = 0; base < n; base += TILE) {
        as[y][x] = a[row * n + base + x];
        bs[y][x] = b[(base + y) * n + col];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; k++)
            sum += as[y][k] * bs[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[row * n + col] = sum;
}
