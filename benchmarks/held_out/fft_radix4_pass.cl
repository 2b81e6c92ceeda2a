// One radix-4 pass of a long Stockham transform, through global memory.
float2 twiddle(float2 value, float angle)
{
    float c;
    float s = sincos(angle, &c);
    return (float2)(value.x * c - value.y * s, value.x * s + value.y * c);
}

__kernel void fft_radix4_pass(const int span, __global const float2 *src, __global float2 *dst)
{
    int quarter = get_global_size(0);
    int i = get_global_id(0);
    int k = i & (span - 1);
    float angle = -M_PI_F * k / (2 * span);
    float2 u0 = src[i];
    float2 u1 = twiddle(src[i + quarter], angle);
    float2 u2 = twiddle(src[i + 2 * quarter], 2 * angle);
    float2 u3 = twiddle(src[i + 3 * quarter], 3 * angle);
    float2 turned = (u1 - u3).yx * (float2)(1.0f, -1.0f);
    dst += ((i - k) << 2) + k;
    dst[0] = u0 + u2 + u1 + u3;
    dst[span] = u0 - u2 + turned;
    dst[2 * span] = u0 + u2 - u1 - u3;
    dst[3 * span] = u0 - u2 - turned;
}
