// A quantised dense layer: 8-bit inputs and weights, 32-bit sums, and a saturating rescale.
__kernel void dense_int8(const int inputs, const int outputs, const int shift,
                         __global const uchar *x, __global const char *weights,
                         __global const int *bias, __global char *y)
{
    int unit = get_global_id(0), sample = get_global_id(1);
    int acc = bias[unit];
    for (int k = 0; k < inputs / 4; k++) {
        int4 product = convert_int4(vload4(k, x + sample * inputs))
                     * convert_int4(vload4(k, weights + unit * inputs));
        acc += product.x + product.y + product.z + product.w;
    }
    y[sample * outputs + unit] = convert_char_sat(acc >> shift);
}
