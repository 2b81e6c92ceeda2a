// Sphere tracing of a distance field: a floor, and a torus repeated over it. Gives the depth.
float scene(float3 p)
{
    float2 cell = p.xz - 4.0f * floor(p.xz * 0.25f) - 2.0f;
    float torus = length((float2)(length(cell) - 1.0f, p.y)) - 0.35f;
    return fmin(torus, p.y + 0.5f);
}

__kernel void ray_march(const int max_steps, const float horizon, __global float *depth)
{
    int2 pixel = (int2)(get_global_id(0), get_global_id(1));
    int side = get_global_size(0);
    float2 uv = (convert_float2(pixel) + 0.5f) / (float)side - 0.5f;
    float3 eye = (float3)(0.3f, 2.0f, 0.0f);
    float3 ray = normalize((float3)(uv.x, uv.y - 0.3f, 1.0f));
    float t = 0.0f;
    for (int i = 0; i < max_steps; i++) {
        float clearance = scene(eye + t * ray);
        if (clearance < 1e-3f || t > horizon)
            break;
        t += clearance;
    }
    depth[pixel.y * side + pixel.x] = fmin(t, horizon);
}
