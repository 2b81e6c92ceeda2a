// 3 x 3 median of a grey image, by partial selection sort of a private window.
__kernel void median_bytes(const int width, const int height, __global const uchar *src,
                           __global uchar *dst)
{
    int x = get_global_id(0), y = get_global_id(1);
    if (x >= width || y >= height)
        return;
    uchar window[9];
    int count = 0;
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++)
            window[count++] = src[clamp(y + dy, 0, height - 1) * width + clamp(x + dx, 0, width - 1)];
    for (int i = 0; i < 5; i++) {
        for (int j = i + 1; j < 9; j++) {
            uchar low = min(window[i], window[j]);
            window[j] = max(window[i], window[j]);
            window[i] = low;
        }
    }
    dst[y * width + x] = window[4];
}
