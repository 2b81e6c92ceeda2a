// D2Q9 lattice Boltzmann on a torus: pull from the neighbours, then collide or bounce back.
__constant int CX[9] = {0, 1, 0, -1, 0, 1, -1, -1, 1};
__constant int CY[9] = {0, 0, 1, 0, -1, 1, 1, -1, -1};
__constant int OPPOSITE[9] = {0, 3, 4, 1, 2, 7, 8, 5, 6};
__constant float WEIGHT[9] = {4.0f / 9,  1.0f / 9,  1.0f / 9,  1.0f / 9, 1.0f / 9,
                              1.0f / 36, 1.0f / 36, 1.0f / 36, 1.0f / 36};

__kernel void lattice_boltzmann(const int nx, const int ny, const float omega,
                                __global const uchar *solid, __global const float *src,
                                __global float *dst)
{
    int x = get_global_id(0), y = get_global_id(1);
    int cell = y * nx + x, cells = nx * ny;
    float f[9];
    float density = 0.0f, ux = 0.0f, uy = 0.0f;
    for (int q = 0; q < 9; q++) {
        int from_x = (x - CX[q] + nx) % nx;
        int from_y = (y - CY[q] + ny) % ny;
        f[q] = src[q * cells + from_y * nx + from_x];
        density += f[q];
        ux += CX[q] * f[q];
        uy += CY[q] * f[q];
    }
    if (solid[cell]) {
        for (int q = 0; q < 9; q++)
            dst[q * cells + cell] = f[OPPOSITE[q]];
        return;
    }
    ux /= density;
    uy /= density;
    for (int q = 0; q < 9; q++) {
        float cu = 3.0f * (CX[q] * ux + CY[q] * uy);
        float rest = WEIGHT[q] * density * (1.0f + cu + 0.5f * cu * cu - 1.5f * (ux * ux + uy * uy));
        dst[q * cells + cell] = f[q] + omega * (rest - f[q]);
    }
}
