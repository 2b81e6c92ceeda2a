// A table-driven mixer, in the manner of a cipher's rounds: 20 words of state stay live, and every
// step looks one of them up. SSE2 has 16 registers, two-operand instructions and no gather.
#define WORDS 20

kernel void mix(int rounds, global const uint *table, global uint *out)
{
    uint state[WORDS], sum = 0;
    for (int k = 0; k < WORDS; k++)
        state[k] = get_global_id(0) * (2 * k + 1);
    for (int round = 0; round < rounds; round++)
        for (int k = 0; k < WORDS; k++)
            state[k] = table[state[k] & 31] ^ (state[k] >> 5) + state[(k + 1) % WORDS];
    for (int k = 0; k < WORDS; k++)
        sum += state[k];
    out[get_global_id(0)] = sum;
}
