// Two-dimensional cosine transform of 8 x 8 blocks: rows into local memory, then columns.
__kernel void dct8x8(const uint width, __constant float *basis, __global const float *src,
                     __global float *dst)
{
    __local float rows_done[64];
    uint u = get_local_id(0), v = get_local_id(1);
    uint corner = get_group_id(1) * 8 * width + get_group_id(0) * 8;
    float acc = 0.0f;
    for (uint k = 0; k < 8; k++)
        acc += basis[u * 8 + k] * src[corner + v * width + k];
    rows_done[v * 8 + u] = acc;
    barrier(CLK_LOCAL_MEM_FENCE);
    acc = 0.0f;
    for (uint k = 0; k < 8; k++)
        acc += basis[v * 8 + k] * rows_done[k * 8 + u];
    dst[corner + v * width + u] = acc;
}
