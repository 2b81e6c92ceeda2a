// c = a b for n x n matrices, in work-groups of TILE x TILE. It is right only if TILE divides n.
#ifndef TILE
#define TILE 16
#endif

__kernel void matmul(const int n, __global const float *a, __global const float *b,
                     __global float *c)
{
    __local float rows[TILE][TILE], columns[TILE][TILE];
    int x = get_global_id(0), y = get_global_id(1);
    int i = get_local_id(0), j = get_local_id(1);
    float sum = 0;
    for (int start = 0; start + TILE <= n; start += TILE) {
        rows[j][i] = y < n ? a[y * n + start + i] : 0;
        columns[j][i] = x < n ? b[(start + j) * n + x] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; k++)
            sum += rows[j][k] * columns[k][i];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (x < n && y < n)
        c[y * n + x] = sum;
}
