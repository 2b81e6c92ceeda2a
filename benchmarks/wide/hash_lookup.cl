// Looks keys up in an open-addressing table with linear probing. Absent keys give 0.
#define EMPTY 0u

typedef struct {
    uint key;
    uint value;
} Entry;

uint scramble(uint h)
{
    h = (h ^ (h >> 16)) * 0x85ebca6bu;
    h = (h ^ (h >> 13)) * 0xc2b2ae35u;
    return h ^ (h >> 16);
}

__kernel void hash_lookup(const uint n, const uint mask, __global const Entry *table,
                          __global const uint *keys, __global uint *values)
{
    uint i = get_global_id(0);
    if (i >= n)
        return;
    uint key = keys[i];
    uint slot = scramble(key) & mask;
    while (true) {
        Entry entry = table[slot];
        if (entry.key == key) {
            values[i] = entry.value;
            return;
        }
        if (entry.key == EMPTY) {
            values[i] = 0;
            return;
        }
        slot = (slot + 1) & mask;
    }
}
