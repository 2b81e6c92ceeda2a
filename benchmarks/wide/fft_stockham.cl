// A batch of 256-point transforms, one per group, between two local buffers.
#define N 256

float2 complex_mul(float2 a, float2 b)
{
    return (float2)(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);
}

__kernel void fft_stockham(__global const float2 *src, __global float2 *dst)
{
    __local float2 ping[N], pong[N];
    __local float2 *from = ping, *to = pong;
    int lid = get_local_id(0);
    src += get_group_id(0) * N;
    dst += get_group_id(0) * N;
    from[lid] = src[lid];
    from[lid + N / 2] = src[lid + N / 2];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int span = 1; span < N; span <<= 1) {
        int k = lid & (span - 1);
        float angle = -M_PI_F * k / span;
        float2 even = from[lid];
        float2 odd = complex_mul(from[lid + N / 2], (float2)(cos(angle), sin(angle)));
        int j = 2 * lid - k;
        to[j] = even + odd;
        to[j + span] = even - odd;
        barrier(CLK_LOCAL_MEM_FENCE);
        __local float2 *swap = from;
        from = to;
        to = swap;
    }
    dst[lid] = from[lid];
    dst[lid + N / 2] = from[lid + N / 2];
}
