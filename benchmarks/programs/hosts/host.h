/* OpenCL boilerplate for the host programs. Each prints one "checksum:" line. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Kernel source, written as C tokens. */
#define SOURCE(...) #__VA_ARGS__
#define CHECK(status) check_status(status, __LINE__)
#define SET_ARG(kernel, index, value) CHECK(clSetKernelArg(kernel, index, sizeof(value), &(value)))

static cl_device_id device;
static cl_context context;
static cl_command_queue queue;

static void check_status(cl_int status, int line) {
    if (status == CL_SUCCESS) return;
    fprintf(stderr, "OpenCL error %d at line %d\n", status, line);
    exit(1);
}

static void open_device(cl_command_queue_properties properties) {
    cl_platform_id platform;
    cl_int status;
    CHECK(clGetPlatformIDs(1, &platform, NULL));
    CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
    CHECK(status);
    queue = clCreateCommandQueue(context, device, properties, &status);
    CHECK(status);
}

static cl_program build_program(const char *source, const char *options) {
    cl_int status;
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, &status);
    CHECK(status);
    CHECK(clBuildProgram(program, 1, &device, options, NULL, NULL));
    return program;
}

static cl_kernel create_kernel(cl_program program, const char *name) {
    cl_int status;
    cl_kernel kernel = clCreateKernel(program, name, &status);
    CHECK(status);
    return kernel;
}

/* Create a buffer with a copy of `data`, or uninitialized if `data` is NULL. */
static cl_mem create_buffer(size_t size, void *data) {
    cl_int status;
    cl_mem buffer = clCreateBuffer(context, data ? CL_MEM_COPY_HOST_PTR : 0, size, data, &status);
    CHECK(status);
    return buffer;
}

static void read_buffer(cl_mem buffer, size_t size, void *data) {
    CHECK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, size, data, 0, NULL, NULL));
}

static void write_buffer(cl_mem buffer, size_t size, const void *data) {
    CHECK(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, size, data, 0, NULL, NULL));
}

static size_t round_up(size_t count, size_t multiple) {
    return (count + multiple - 1) / multiple * multiple;
}

static void launch_1d(cl_kernel kernel, size_t count, size_t local_size) {
    size_t global_size = round_up(count, local_size);
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &global_size, &local_size, 0, NULL, NULL));
}

static void launch_2d(cl_kernel kernel, size_t width, size_t height) {
    size_t global_size[] = {round_up(width, 16), round_up(height, 16)}, local_size[] = {16, 16};
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 2, NULL, global_size, local_size, 0, NULL, NULL));
}

static unsigned generate_random_bits(void) {
    static unsigned long state = 1;
    state = state * 6364136223846793005ul + 1442695040888963407ul;
    return state >> 33;
}

/* Allocate `count` floats in [0, 1). */
static float *generate_floats(size_t count) {
    float *data = malloc(count * sizeof *data);
    for (size_t i = 0; i < count; i++) data[i] = (generate_random_bits() & 0xffff) / 65536.0f;
    return data;
}

static int print_checksum(double checksum) {
    printf("checksum: %.9g\n", checksum);
    return 0;
}

/* Sum the magnitudes of `count` floats in `buffer`, weighted by index. */
static double compute_checksum(cl_mem buffer, size_t count) {
    float *data = malloc(count * sizeof *data);
    double total = 0;
    read_buffer(buffer, count * sizeof *data, data);
    for (size_t i = 0; i < count; i++) total += fabsf(data[i]) * (1 + 16.0 * i / count);
    free(data);
    return total;
}
