typedef struct { int offset; float scale; } Settings;
constant int primes[4] = {2, 3, 5, 7};

kernel void mix_all(global float *out, global const int *in, Settings settings, int2 pair,
                    local int *shared, global int *total) {
    int i = get_local_id(0), counts[4] = {0};
    shared[i] = in[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0; k <= i; k++)
        counts[shared[k] & 3] += primes[k & 3];
    out[get_global_id(0)] = sqrt((float)counts[i & 3]) * settings.scale + settings.offset + pair.y;
    atomic_add(total, shared[get_local_size(0) - 1 - i]);
}

kernel void show(read_only image2d_t image, global float4 *out) {
    out[0] = vload4(1, (global float *)out);
    printf("%5.1f|%v2d|%s\n", out[0].x, get_image_dim(image), "end");
}
