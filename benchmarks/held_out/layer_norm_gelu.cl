// Layer normalisation and GELU, one group per token, four values at a time.
__kernel void layer_norm_gelu(const int width4, __global const float4 *src,
                              __global const float4 *gain, __global const float4 *bias,
                              __global float4 *dst, __local float2 *moments)
{
    int lid = get_local_id(0), size = get_local_size(0);
    int row = get_group_id(0) * width4;
    float2 mine = (float2)(0.0f);
    for (int c = lid; c < width4; c += size) {
        float4 v = src[row + c];
        mine += (float2)(v.x + v.y + v.z + v.w, dot(v, v));
    }
    moments[lid] = mine;
    for (int s = size / 2; s > 0; s /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lid < s)
            moments[lid] += moments[lid + s];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    float mean = moments[0].x / (4 * width4);
    float scale = rsqrt(moments[0].y / (4 * width4) - mean * mean + 1e-5f);
    for (int c = lid; c < width4; c += size) {
        float4 v = (src[row + c] - mean) * scale * gain[c] + bias[c];
        dst[row + c] = 0.5f * v * (1.0f + tanh(0.7978845608f * (v + 0.044715f * v * v * v)));
    }
}
