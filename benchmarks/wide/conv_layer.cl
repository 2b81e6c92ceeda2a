// A 3 x 3 convolution layer with zero padding, bias and ReLU; one output value per work-item.
__kernel void conv_layer(const int channels, const int height, const int width,
                         __global const float *restrict input,
                         __global const float *restrict filters,
                         __global const float *restrict bias, __global float *restrict output)
{
    int x = get_global_id(0), y = get_global_id(1), filter = get_global_id(2);
    float acc = bias[filter];
    for (int c = 0; c < channels; c++) {
        for (int ky = 0; ky < 3; ky++) {
            for (int kx = 0; kx < 3; kx++) {
                int sy = y + ky - 1, sx = x + kx - 1;
                if (sy >= 0 && sy < height && sx >= 0 && sx < width)
                    acc += input[(c * height + sy) * width + sx]
                         * filters[((filter * channels + c) * 3 + ky) * 3 + kx];
            }
        }
    }
    output[(filter * height + y) * width + x] = max(acc, 0.0f);
}
