/* Time frequent OpenCL calls. Each line of output is "NAME MICROSECONDS", for the fastest batch. */
#include <time.h>

#include "../programs/hosts/host.h"

enum { BATCH_COUNT = 20, BATCH_SIZE = 200, ITEM_COUNT = 8192 };

static const char *source = SOURCE(
    kernel void do_nothing(void) {}
    kernel void add_step(global int *data, int step) { data[get_global_id(0)] += step; }
);
static cl_kernel empty_kernel, add_kernel;
static cl_mem buffers[2];
static cl_event profiled_event;

static void set_scalar_argument(int step) { SET_ARG(add_kernel, 1, step); }

static void set_buffer_argument(int step) { SET_ARG(add_kernel, 0, buffers[step % 2]); }

static void launch_empty_and_finish(int step) {
    launch_1d(empty_kernel, 1, 1);
    CHECK(clFinish(queue));
}

static void launch_with_new_arguments(int step) {
    set_scalar_argument(step), set_buffer_argument(step);
    launch_1d(add_kernel, 64, 1);
    CHECK(clFinish(queue));
}

static void launch_with_new_size(int step) {
    launch_1d(add_kernel, ITEM_COUNT - step, 1);
    CHECK(clFinish(queue));
}

static void launch_with_event(int step) {
    size_t size = 1;
    cl_event event;
    CHECK(clEnqueueNDRangeKernel(queue, empty_kernel, 1, NULL, &size, NULL, 0, NULL, &event));
    CHECK(clWaitForEvents(1, &event));
    CHECK(clReleaseEvent(event));
}

static void query_profiling_info(int step) {
    cl_ulong time;
    CHECK(clGetEventProfilingInfo(profiled_event, CL_PROFILING_COMMAND_END, sizeof time, &time, NULL));
}

static void query_event_status(int step) {
    cl_int status;
    CHECK(clGetEventInfo(profiled_event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL));
}

static void retain_and_release(int step) {
    CHECK(clRetainMemObject(buffers[0]));
    CHECK(clReleaseMemObject(buffers[0]));
}

static void read_word(int step) { read_buffer(buffers[0], sizeof step, &step); }

static void write_word(int step) { write_buffer(buffers[0], sizeof step, &step); }

static void create_and_release_buffer(int step) { CHECK(clReleaseMemObject(create_buffer(4096, NULL))); }

static double get_microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static void time_operation(const char *name, void (*operation)(int)) {
    double fastest = INFINITY;
    for (int batch = 0; batch < BATCH_COUNT; batch++) {
        double start = get_microseconds();
        for (int k = 0; k < BATCH_SIZE; k++) operation(batch * BATCH_SIZE + k);
        fastest = fmin(fastest, get_microseconds() - start);
    }
    printf("%s %.3f\n", name, fastest / BATCH_SIZE);
}
#define TIME(operation) time_operation(#operation, operation)

int main(void) {
    cl_int status;
    open_device(0);
    cl_program program = build_program(source, "");
    empty_kernel = create_kernel(program, "do_nothing"), add_kernel = create_kernel(program, "add_step");
    for (int k = 0; k < 2; k++) buffers[k] = create_buffer(ITEM_COUNT * sizeof(int), NULL);
    cl_command_queue profiled_queue = clCreateCommandQueue(context, device, CL_QUEUE_PROFILING_ENABLE, &status);
    CHECK(status);
    CHECK(clEnqueueTask(profiled_queue, empty_kernel, 0, NULL, &profiled_event));
    CHECK(clFinish(profiled_queue));

    TIME(set_scalar_argument), TIME(set_buffer_argument);
    TIME(launch_empty_and_finish), TIME(launch_with_new_arguments), TIME(launch_with_new_size);
    TIME(launch_with_event), TIME(query_profiling_info), TIME(query_event_status);
    TIME(retain_and_release), TIME(read_word), TIME(write_word), TIME(create_and_release_buffer);
    return 0;
}
