// One pass of merge sort: each key finds its place by binary search in the neighbouring run.
__kernel void merge_by_rank(const int run, __global const int *src, __global int *dst)
{
    int i = get_global_id(0);
    int pair = i / (2 * run) * (2 * run);
    bool in_left = i - pair < run;
    __global const int *other = src + pair + (in_left ? run : 0);
    int key = src[i];
    int lo = 0, hi = run;
    while (lo < hi) {
        int mid = (lo + hi) >> 1;
        int probe = other[mid];
        if (probe < key || (probe == key && !in_left))
            lo = mid + 1;
        else
            hi = mid;
    }
    dst[pair + i % run + lo] = key;
}
