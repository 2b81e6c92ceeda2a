// Prices one European call per group, by walking a binomial tree back in local memory.
__kernel void binomial_tree(const float rate, const float sigma, __global const float4 *options,
                            __global float *prices, __local float *values)
{
    int node = get_local_id(0), steps = get_local_size(0) - 1;
    float4 option = options[get_group_id(0)];  // spot, strike, years
    float dt = option.z / steps;
    float jump = sigma * sqrt(dt);
    float growth = exp(rate * dt), up = exp(jump), down = 1.0f / up;
    float p = (growth - down) / (up - down);
    values[node] = fmax(option.x * exp(jump * (2 * node - steps)) - option.y, 0.0f);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int level = steps; level > 0; level--) {
        float value = 0.0f;
        if (node < level)
            value = (p * values[node + 1] + (1.0f - p) * values[node]) / growth;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (node < level)
            values[node] = value;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (node == 0)
        prices[get_group_id(0)] = values[0];
}
