/* Builds a kernel, and runs it on a buffer that it fills, copies and reads. With a second argument,
 * it builds other kernels, the last from an exit handler. The exit status is 0 if the results are right. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 1 << 17 };
static void *loader, *context, *device;
static int numbers[COUNT];
typedef long (*Function)(long, ...);
#define CL(name, ...) ((Function)dlsym(loader, "cl" #name))((long)__VA_ARGS__)

static void check_kernel(int addend) {
    char text[100], *source = text;
    snprintf(text, sizeof text, "kernel void add(global int *a) { a[get_global_id(0)] += %d; }", addend);
    long program = CL(CreateProgramWithSource, context, 1L, &source, NULL, NULL);
    CL(BuildProgram, program, 0L, NULL, NULL, NULL, NULL);
    long kernel = CL(CreateKernel, program, "add", NULL), queue = CL(CreateCommandQueue, context, device, 0L, NULL);
    long first = CL(CreateBuffer, context, 1L, sizeof numbers, NULL, NULL);
    long second = CL(CreateBuffer, context, 32L, sizeof numbers, numbers, NULL);
    size_t size = 64;
    CL(EnqueueFillBuffer, queue, first, &addend, 4L, 0L, sizeof numbers, 0L, NULL, NULL);
    CL(EnqueueCopyBuffer, queue, first, second, 0L, 0L, sizeof numbers, 0L, NULL, NULL);
    CL(SetKernelArg, kernel, 0L, 8L, &second);
    CL(EnqueueNDRangeKernel, queue, kernel, 1L, NULL, &size, NULL, 0L, NULL, NULL);
    CL(EnqueueReadBuffer, queue, second, 1L, 0L, sizeof numbers, numbers, 0L, NULL, NULL);
    if (numbers[0] != 2 * addend || numbers[COUNT - 1] != addend) _Exit(1);
}

static void handle_exit(void) { check_kernel(3); }

int main(int count, char **arguments) {
    void *platform;
    loader = dlopen(arguments[1], RTLD_NOW);
    if ((int)CL(GetPlatformIDs, 1, &platform, NULL) || (int)CL(GetDeviceIDs, platform, 4L, 1L, &device, NULL))
        return 9;
    context = (void *)CL(CreateContext, NULL, 1L, &device, NULL, NULL, NULL);
    if (count > 2) atexit(handle_exit);
    check_kernel(count > 2 ? 2 : 1);
    return 0;
}
