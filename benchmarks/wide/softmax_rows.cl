// Softmax with one group per row: a maximum, then a sum, each reduced in local memory.
#define GROUP 128

__kernel void softmax_rows(const int columns, __global const float *src, __global float *dst)
{
    __local float partial[GROUP];
    int lid = get_local_id(0);
    __global const float *in = src + get_group_id(0) * columns;
    __global float *out = dst + get_group_id(0) * columns;

    float peak = -INFINITY;
    for (int c = lid; c < columns; c += GROUP)
        peak = fmax(peak, in[c]);
    partial[lid] = peak;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int s = GROUP / 2; s > 0; s >>= 1) {
        if (lid < s)
            partial[lid] = fmax(partial[lid], partial[lid + s]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    peak = partial[0];
    barrier(CLK_LOCAL_MEM_FENCE);

    float sum = 0.0f;
    for (int c = lid; c < columns; c += GROUP) {
        float e = exp(in[c] - peak);
        out[c] = e;
        sum += e;
    }
    partial[lid] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int s = GROUP / 2; s > 0; s >>= 1) {
        if (lid < s)
            partial[lid] += partial[lid + s];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    float scale = 1.0f / partial[0];
    for (int c = lid; c < columns; c += GROUP)
        out[c] *= scale;
}
