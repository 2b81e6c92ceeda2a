// One round of Bellman-Ford, with one edge per work-item.
__kernel void relax_edges(const uint edges, __global const uint2 *ends,
                          __global const ushort *weights, __global const uint *before,
                          volatile __global uint *after)
{
    for (size_t e = get_global_id(0); e < edges; e += get_global_size(0)) {
        uint2 edge = ends[e];
        uint start = before[edge.x];
        if (start == UINT_MAX)
            continue;
        uint distance = start + weights[e];
        if (distance < before[edge.y])
            atomic_min(&after[edge.y], distance);
    }
}
