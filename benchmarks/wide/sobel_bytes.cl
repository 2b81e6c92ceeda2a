// Sobel edge strength of a grey image; the border is black.
__kernel void sobel_bytes(const int width, const int height, __global const uchar *src,
                          __global uchar *dst)
{
    int x = get_global_id(0), y = get_global_id(1);
    if (x >= width || y >= height)
        return;
    int strength = 0;
    if (x > 0 && y > 0 && x < width - 1 && y < height - 1) {
        __global const uchar *row = src + y * width + x;
        __global const uchar *up = row - width, *down = row + width;
        int gx = up[1] + 2 * row[1] + down[1] - up[-1] - 2 * row[-1] - down[-1];
        int gy = down[-1] + 2 * down[0] + down[1] - up[-1] - 2 * up[0] - up[1];
        strength = abs(gx) + abs(gy);
    }
    dst[y * width + x] = convert_uchar_sat(strength / 2);
}
