/* Particle steps with an event for each launch, whose profiling times the host reads. */
#include "host.h"

static const char *source = SOURCE(
    kernel void advance(global float4 *positions, global float4 *velocities, float time) {
        int i = get_global_id(0);
        float4 offset = (float4)(cos(time), sin(time), 0, 0) - positions[i];
        float4 velocity = 0.98f * velocities[i] + 0.01f * offset * rsqrt(dot(offset, offset) + 1);
        velocities[i] = velocity;
        positions[i] += 0.01f * velocity;
    }
);

int main(void) {
    size_t count = 4096;
    open_device(CL_QUEUE_PROFILING_ENABLE);
    cl_kernel kernel = create_kernel(build_program(source, ""), "advance");
    cl_mem positions = create_buffer(16 * count, generate_floats(4 * count));
    cl_mem velocities = create_buffer(16 * count, generate_floats(4 * count));
    cl_ulong start, end, kernel_ns = 0;
    for (int step = 0; step < 5000; step++) {
        float time = 0.01f * step;
        cl_event event;
        SET_ARG(kernel, 0, positions), SET_ARG(kernel, 1, velocities), SET_ARG(kernel, 2, time);
        CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &count, NULL, 0, NULL, &event));
        CHECK(clWaitForEvents(1, &event));
        CHECK(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, 8, &start, NULL));
        CHECK(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, 8, &end, NULL));
        CHECK(clReleaseEvent(event));
        kernel_ns += end - start;
    }
    printf("kernel time: %.1f ms\n", kernel_ns / 1e6);
    return print_checksum(compute_checksum(positions, 4 * count));
}
