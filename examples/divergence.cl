// Each work-item takes one of four paths of equal length. Only who takes which differs.

float follow(int path, float x, int steps)
{
    if (path == 0)
        for (int k = 0; k < steps; k++) x = x * 0.5f + 1;
    else if (path == 1)
        for (int k = 0; k < steps; k++) x = x * x * 0.25f + 0.5f;
    else if (path == 2)
        for (int k = 0; k < steps; k++) x = 2 - x * 0.75f;
    else
        for (int k = 0; k < steps; k++) x = fabs(x) * -0.5f + 3;
    return x;
}

// Neighbours take different paths.
kernel void mixed(int steps, global float *x)
{
    int i = get_global_id(0);
    x[i] = follow(i % 4, x[i], steps);
}

// Each quarter of the launch takes one path, and writes where `mixed` would.
kernel void sorted(int steps, global float *x)
{
    int quarter = get_global_size(0) / 4;
    int path = get_global_id(0) / quarter, i = get_global_id(0) % quarter * 4 + path;
    x[i] = follow(path, x[i], steps);
}
