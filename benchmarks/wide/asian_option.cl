// Monte Carlo pay-off of an Asian call: one path per work-item, from xorshift and Box-Muller.
float next_uniform(uint *state)
{
    *state ^= *state << 13;
    *state ^= *state >> 17;
    *state ^= *state << 5;
    return ((*state >> 8) + 1) * (1.0f / 16777216.0f);
}

__kernel void asian_option(const int steps, const float spot, const float strike,
                           const float drift, const float volatility,
                           __global const uint *seeds, __global float *payoffs)
{
    size_t path = get_global_id(0);
    uint state = seeds[path];
    float price = spot, total = 0.0f;
    for (int step = 0; step < steps; step++) {
        float radius = sqrt(-2.0f * log(next_uniform(&state)));
        float normal = radius * cos(2.0f * M_PI_F * next_uniform(&state));
        price *= exp(drift + volatility * normal);
        total += price;
    }
    payoffs[path] = fmax(total / steps - strike, 0.0f);
}
