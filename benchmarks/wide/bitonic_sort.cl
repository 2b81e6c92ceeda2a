// Sorts each block of 512 keys in local memory; a work-item handles one pair per step.
#define BLOCK 512

__kernel void bitonic_sort(__global const uint *src, __global uint *dst)
{
    __local uint keys[BLOCK];
    uint lid = get_local_id(0);
    uint base = get_group_id(0) * BLOCK;
    keys[lid] = src[base + lid];
    keys[lid + BLOCK / 2] = src[base + lid + BLOCK / 2];
    for (uint size = 2; size <= BLOCK; size <<= 1) {
        bool ascending = (lid & (size / 2)) == 0;
        for (uint stride = size / 2; stride > 0; stride >>= 1) {
            barrier(CLK_LOCAL_MEM_FENCE);
            uint pos = 2 * lid - (lid & (stride - 1));
            uint a = keys[pos], b = keys[pos + stride];
            if ((a > b) == ascending) {
                keys[pos] = b;
                keys[pos + stride] = a;
            }
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    dst[base + lid] = keys[lid];
    dst[base + lid + BLOCK / 2] = keys[lid + BLOCK / 2];
}
