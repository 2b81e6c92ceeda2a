// A running average: each result needs the one before, so a row cannot be shared out.
// There is one work-item for each of the `rows` interleaved signals.
kernel void smooth(int n, int rows, global const float *restrict x, global float *restrict y)
{
    int row = get_global_id(0);
    float level = 0;
    for (int k = 0; k < n; k++) {
        level += 0.125f * (x[k * rows + row] - level);
        y[k * rows + row] = level;
    }
}
