// Keeps the values above a threshold, in any order, with one global atomic per group.
__kernel void compact_atomic(const uint n, const float threshold, __global const float *src,
                             __global float *dst, __global uint *count)
{
    __local uint kept, base;
    size_t i = get_global_id(0);
    if (get_local_id(0) == 0)
        kept = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    float value = i < n ? src[i] : threshold;
    uint slot = 0;
    if (value > threshold)
        slot = atomic_inc(&kept);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0)
        base = atomic_add(count, kept);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (value > threshold)
        dst[base + slot] = value;
}
