// Matrix product with local tiles and a 4 x 4 block of results in each work-item's registers.
#define TILE 64
#define DEPTH 16
#define WORK 4
#define SIDE (TILE / WORK)

__kernel __attribute__((reqd_work_group_size(SIDE, SIDE, 1)))
void gemm_blocked(const int n, __global const float *a, __global const float *b, __global float *c)
{
    __local float a_tile[DEPTH][TILE], b_tile[DEPTH][TILE];
    const int tx = get_local_id(0), ty = get_local_id(1);
    const int col0 = get_group_id(0) * TILE, row0 = get_group_id(1) * TILE;
    float acc[WORK][WORK] = {{0.0f}};
    for (int k0 = 0; k0 < n; k0 += DEPTH) {
        #pragma unroll
        for (int w = 0; w < WORK; w++) {
            a_tile[tx][ty + w * SIDE] = a[(row0 + ty + w * SIDE) * n + k0 + tx];
            b_tile[ty][tx + w * SIDE] = b[(k0 + ty) * n + col0 + tx + w * SIDE];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < DEPTH; k++) {
            float b_row[WORK];
            #pragma unroll
            for (int j = 0; j < WORK; j++)
                b_row[j] = b_tile[k][tx + j * SIDE];
            #pragma unroll
            for (int i = 0; i < WORK; i++) {
                float a_value = a_tile[k][ty + i * SIDE];
                #pragma unroll
                for (int j = 0; j < WORK; j++)
                    acc[i][j] = mad(a_value, b_row[j], acc[i][j]);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    for (int i = 0; i < WORK; i++)
        for (int j = 0; j < WORK; j++)
            c[(row0 + ty + i * SIDE) * n + col0 + tx + j * SIDE] = acc[i][j];
}
