// A primary ray and a shadow ray per pixel, against a list of spheres.
typedef struct {
    float4 shape;  // centre and radius
    float4 colour;
} Sphere;

int nearest(__global const Sphere *spheres, int count, float3 origin, float3 ray, float *reach)
{
    int hit = -1;
    *reach = INFINITY;
    for (int s = 0; s < count; s++) {
        float4 shape = spheres[s].shape;
        float3 to_centre = shape.xyz - origin;
        float along = dot(to_centre, ray);
        float gap = along * along - dot(to_centre, to_centre) + shape.w * shape.w;
        if (gap < 0.0f)
            continue;
        float t = along - sqrt(gap);
        if (t > 1e-3f && t < *reach) {
            *reach = t;
            hit = s;
        }
    }
    return hit;
}

__kernel void ray_spheres(const int side, const int count, __global const Sphere *spheres,
                          __global float4 *image)
{
    int x = get_global_id(0), y = get_global_id(1);
    const float3 light = (float3)(0.48f, 0.6f, -0.64f);
    float3 ray = normalize((float3)((x + 0.5f) / side - 0.5f, (y + 0.5f) / side - 0.5f, 1.0f));
    float4 colour = (float4)(0.0f);
    float reach;
    int hit = nearest(spheres, count, (float3)(0.0f), ray, &reach);
    if (hit >= 0) {
        float3 point = reach * ray;
        float3 normal = normalize(point - spheres[hit].shape.xyz);
        float diffuse = fmax(dot(normal, light), 0.0f);
        if (diffuse > 0.0f && nearest(spheres, count, point + 0.01f * normal, light, &reach) >= 0)
            diffuse = 0.0f;
        colour = spheres[hit].colour * (0.1f + diffuse);
    }
    image[y * side + x] = colour;
}
