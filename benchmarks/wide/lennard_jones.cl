// Lennard-Jones forces in doubles, over fixed-length neighbour lists with a cut-off.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

__kernel void lennard_jones(const int atoms, const int list_length, const double cutoff2,
                            __global const double4 *positions, __global const int *neighbours,
                            __global double4 *forces)
{
    int i = get_global_id(0);
    double4 here = positions[i];
    double4 force = (double4)(0.0);
    for (int j = 0; j < list_length; j++) {
        double4 d = here - positions[neighbours[j * atoms + i]];
        double r2 = d.x * d.x + d.y * d.y + d.z * d.z;
        if (r2 < cutoff2) {
            double inv2 = 1.0 / r2;
            double inv6 = inv2 * inv2 * inv2;
            force.xyz += d.xyz * (24.0 * inv2 * inv6 * (2.0 * inv6 - 1.0));
        }
    }
    forces[i] = force;
}
