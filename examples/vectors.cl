// Three ways to copy four floats for each work-item, starting `shift` floats into the source.

// The cast promises an address that is a multiple of 16, so `shift` must be a multiple of 4.
kernel void pointer(int shift, global const float *from, global float4 *to)
{
    int i = get_global_id(0);
    to[i] = ((global const float4 *)(from + shift))[i];
}

kernel void vload(int shift, global const float *from, global float4 *to)
{
    int i = get_global_id(0);
    to[i] = vload4(i, from + shift);
}

kernel void scalars(int shift, global const float *from, global float4 *to)
{
    int i = get_global_id(0);
    global const float *p = from + shift + 4 * i;
    to[i] = (float4)(p[0], p[1], p[2], p[3]);
}
