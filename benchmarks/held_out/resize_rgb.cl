// Bilinear resize of an image with three bytes per pixel.
__kernel void resize_rgb(const int src_width, const int src_height, const int width,
                         const int height, __global const uchar *src, __global uchar *dst)
{
    int x = get_global_id(0), y = get_global_id(1);
    if (x >= width || y >= height)
        return;
    float fx = clamp((x + 0.5f) * src_width / width - 0.5f, 0.0f, src_width - 1.0f);
    float fy = clamp((y + 0.5f) * src_height / height - 0.5f, 0.0f, src_height - 1.0f);
    int x0 = (int)fx, y0 = (int)fy;
    int x1 = min(x0 + 1, src_width - 1), y1 = min(y0 + 1, src_height - 1);
    float wx = fx - x0, wy = fy - y0;
    for (int c = 0; c < 3; c++) {
        float top = (1 - wx) * src[mad24(y0, src_width, x0) * 3 + c]
                  + wx * src[mad24(y0, src_width, x1) * 3 + c];
        float bottom = (1 - wx) * src[mad24(y1, src_width, x0) * 3 + c]
                     + wx * src[mad24(y1, src_width, x1) * 3 + c];
        dst[mad24(y, width, x) * 3 + c] = convert_uchar_sat(top + wy * (bottom - top) + 0.5f);
    }
}
