// Lays one RGBA image over another, by the upper one's alpha.
__kernel void blend_rgba(const uint n, __global const uchar4 *upper, __global const uchar4 *lower,
                         __global uchar4 *dst)
{
    size_t i = get_global_id(0);
    if (i < n) {
        float4 top = convert_float4(upper[i]);
        float4 bottom = convert_float4(lower[i]);
        float4 blended = mix(bottom, top, top.w / 255.0f);
        blended.w = 255.0f;
        dst[i] = convert_uchar4_sat_rte(blended);
    }
}
