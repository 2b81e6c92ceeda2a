// SHA-256 of one 32-byte message per work-item. Words are given and returned as numbers.
#define ROTR(x, n) rotate((x), (uint)(32 - (n)))

__kernel void sha256(const uint n, __constant uint *initial, __constant uint *k,
                     __global const uint *messages, __global uint *digests)
{
    uint id = get_global_id(0);
    if (id >= n)
        return;
    uint w[64];
    for (int t = 0; t < 16; t++)
        w[t] = t < 8 ? messages[id * 8 + t] : 0;
    w[8] = 0x80000000u;
    w[15] = 256;
    for (int t = 16; t < 64; t++) {
        uint s0 = ROTR(w[t - 15], 7) ^ ROTR(w[t - 15], 18) ^ (w[t - 15] >> 3);
        uint s1 = ROTR(w[t - 2], 17) ^ ROTR(w[t - 2], 19) ^ (w[t - 2] >> 10);
        w[t] = w[t - 16] + s0 + w[t - 7] + s1;
    }
    uint a = initial[0], b = initial[1], c = initial[2], d = initial[3];
    uint e = initial[4], f = initial[5], g = initial[6], h = initial[7];
    for (int t = 0; t < 64; t++) {
        uint t1 = h + (ROTR(e, 6) ^ ROTR(e, 11) ^ ROTR(e, 25)) + bitselect(g, f, e) + k[t] + w[t];
        uint t2 = (ROTR(a, 2) ^ ROTR(a, 13) ^ ROTR(a, 22)) + ((a & b) | (c & (a | b)));
        h = g; g = f; f = e; e = d + t1;
        d = c; c = b; b = a; a = t1 + t2;
    }
    vstore8((uint8)(a, b, c, d, e, f, g, h) + vload8(0, initial), id, digests);
}
