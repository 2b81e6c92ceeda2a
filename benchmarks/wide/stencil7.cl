// Seven-point stencil on a three-dimensional grid; the faces are copied.
#define AT(i, j, k) ((i) + nx * ((j) + ny * (k)))

__kernel void stencil7(const int nx, const int ny, const int nz, const float c0, const float c1,
                       __global const float *src, __global float *dst)
{
    int i = get_global_id(0), j = get_global_id(1), k = get_global_id(2);
    if (i >= nx || j >= ny || k >= nz)
        return;
    float centre = src[AT(i, j, k)];
    if (i > 0 && j > 0 && k > 0 && i < nx - 1 && j < ny - 1 && k < nz - 1) {
        float around = src[AT(i - 1, j, k)] + src[AT(i + 1, j, k)] + src[AT(i, j - 1, k)]
                     + src[AT(i, j + 1, k)] + src[AT(i, j, k - 1)] + src[AT(i, j, k + 1)];
        centre = c0 * centre + c1 * around;
    }
    dst[AT(i, j, k)] = centre;
}
