// Screened Coulomb potential of some charges on a plane grid, in doubles.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

typedef struct {
    double x, y, z, charge;
} Atom;

__kernel void screened_potential(const int count, const double spacing, const double kappa,
                                 __constant Atom *atoms, __global double *potential)
{
    size_t i = get_global_id(0), j = get_global_id(1);
    double x = spacing * i, y = spacing * j, sum = 0.0;
    for (int a = 0; a < count; a++) {
        double dx = x - atoms[a].x, dy = y - atoms[a].y;
        double r = sqrt(dx * dx + dy * dy + atoms[a].z * atoms[a].z);
        sum += atoms[a].charge * exp(-kappa * r) / r;
    }
    potential[j * get_global_size(0) + i] += sum;
}
