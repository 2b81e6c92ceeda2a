kernel void scale(global float *out, global const float *in, float factor) {
    local float tile[TILE];
    int i = get_local_id(0);
    tile[i] = exp(in[get_global_id(0)]) * factor;
    barrier(CLK_LOCAL_MEM_FENCE);
    out[get_global_id(0)] = tile[TILE - 1 - i];
}


__constant int pyopencl_defeat_cache_fc72af86ed2142d19deaa83568adc68e = 0;