// Gives each point its nearest centre. Features are stored one after another, for coalescing.
__kernel void kmeans_assign(const int points, const int clusters, const int features,
                            __global const float *data, __global const float *centres,
                            __global int *membership)
{
    unsigned int point = get_global_id(0);
    if (point >= points)
        return;
    float best = FLT_MAX;
    int nearest = 0;
    for (int c = 0; c < clusters; c++) {
        float distance2 = 0.0f;
        for (int f = 0; f < features; f++) {
            float d = data[f * points + point] - centres[c * features + f];
            distance2 += d * d;
        }
        if (distance2 < best) {
            best = distance2;
            nearest = c;
        }
    }
    membership[point] = nearest;
}
