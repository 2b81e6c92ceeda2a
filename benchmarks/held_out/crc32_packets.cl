// CRC-32 of packets of uneven length, with a table that each group builds in local memory.
__kernel void crc32_packets(const int n, __global const uchar *bytes, __global const uint *starts,
                            __global uint *checksums)
{
    __local uint table[256];
    for (uint i = get_local_id(0); i < 256; i += get_local_size(0)) {
        uint entry = i;
        for (int bit = 0; bit < 8; bit++)
            entry = entry & 1 ? 0xedb88320u ^ (entry >> 1) : entry >> 1;
        table[i] = entry;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    int packet = get_global_id(0);
    if (packet >= n)
        return;
    __global const uchar *p = bytes + starts[packet], *end = bytes + starts[packet + 1];
    uint crc = ~0u;
    while (p < end)
        crc = table[(crc ^ *p++) & 0xff] ^ (crc >> 8);
    checksums[packet] = ~crc;
}
