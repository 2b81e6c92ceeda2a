// Stable sort of each block by one four-bit digit: a scan and a scatter for every bit.
#define GROUP 256

uint inclusive_scan(__local uint *sums, uint value)
{
    uint lid = get_local_id(0);
    sums[lid] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint offset = 1; offset < GROUP; offset *= 2) {
        uint before = lid >= offset ? sums[lid - offset] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        sums[lid] += before;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    return sums[lid];
}

__kernel void radix_split(const uint shift, __global const uint *src, __global uint *dst)
{
    __local uint sums[GROUP], keys[GROUP];
    uint lid = get_local_id(0);
    uint key = src[get_global_id(0)];
    for (uint bit = shift; bit < shift + 4; bit++) {
        uint one = (key >> bit) & 1;
        uint ones = inclusive_scan(sums, one);
        uint zeros = GROUP - sums[GROUP - 1];
        keys[one ? zeros + ones - 1 : lid - ones] = key;
        barrier(CLK_LOCAL_MEM_FENCE);
        key = keys[lid];
    }
    dst[get_global_id(0)] = key;
}
