// One level of breadth-first search: the frontier claims its unvisited neighbours.
__kernel void bfs_level(const int n, const int level, __global const int *first_edge,
                        __global const int *targets, __global int *levels, __global int *changed)
{
    int node = get_global_id(0);
    if (node < n && levels[node] == level) {
        for (int e = first_edge[node]; e < first_edge[node + 1]; e++) {
            int next = targets[e];
            if (levels[next] < 0) {
                levels[next] = level + 1;
                *changed = 1;
            }
        }
    }
}
