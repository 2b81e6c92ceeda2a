// Edge-preserving blur of a grey image. Neighbours outside the image are skipped.
__kernel void bilateral_bytes(const int width, const int height, const int radius,
                              const float space_falloff, const float range_falloff,
                              __global const uchar *src, __global uchar *dst)
{
    int x = get_global_id(0), y = get_global_id(1);
    if (x >= width || y >= height)
        return;
    float centre = src[y * width + x];
    float sum = 0.0f, total = 0.0f;
    for (int j = max(y - radius, 0); j <= min(y + radius, height - 1); j++) {
        for (int i = max(x - radius, 0); i <= min(x + radius, width - 1); i++) {
            float value = src[j * width + i];
            float far = (i - x) * (i - x) + (j - y) * (j - y);
            float weight = exp(-far * space_falloff
                               - (value - centre) * (value - centre) * range_falloff);
            sum += weight * value;
            total += weight;
        }
    }
    dst[y * width + x] = (uchar)(sum / total + 0.5f);
}
