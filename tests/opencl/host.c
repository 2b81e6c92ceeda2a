/* An OpenCL program that knows nothing of Python. It reports whatever the platform disturbs. */
#include <dlfcn.h>
#include <fenv.h>
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *loader, *context, *device, *program;
typedef long (*Function)(long, ...);
#define CL(name, ...) ((Function)dlsym(loader, "cl" #name))((long)__VA_ARGS__)

static void *work(void *result) {
    size_t one = 1;
    void *queue = (void *)CL(CreateCommandQueue, context, device, 0L, NULL);
    void *kernel = (void *)CL(CreateKernel, program, "add", NULL);
    void *buffer = (void *)CL(CreateBuffer, context, 32L, 4L, result, NULL);
    CL(SetKernelArg, kernel, 0L, 8L, &buffer);
    for (int k = 0; k < 100; k++) CL(EnqueueNDRangeKernel, queue, kernel, 1L, NULL, &one, NULL, 0L, NULL, NULL);
    CL(EnqueueReadBuffer, queue, buffer, 1L, 0L, 4L, result, 0L, NULL, NULL);
    CL(ReleaseKernel, kernel);
    return NULL;
}

static void tidy(void) { printf("released %d\n", program ? (int)CL(ReleaseProgram, program) : 0); }

/* Print the device count, then the status, count and handles that a second query returns. */
static int list_devices(void) {
    void *platform, *devices[2] = {&platform, &platform};
    unsigned first_count = 99, second_count = 99;
    CL(GetPlatformIDs, 1, &platform, NULL);
    CL(GetDeviceIDs, platform, 0xffffffffL, 0L, NULL, &first_count);
    int status = CL(GetDeviceIDs, platform, 0xffffffffL, 2L, devices, &second_count);
    printf("%u %d %u %s %s\n", first_count, status, second_count, devices[0] ? "set" : "null", devices[1] ? "set" : "null");
    fflush(stdout);
    _Exit(0);
}

int main(int count, char **arguments) {
    const char *source = "kernel void add(global float *a) { *a += 0.1f; }"
                         "kernel void say(void) { printf(\"kernel\\n\"); }"
                         "kernel void late(void) { uint x = get_global_id(0);"
                         "    for (int k = 0; k < 1 << 26; k++) x = x * x + 3;"
                         "    printf(\"late %d\\n\", x != 2); }";
    void *platform;
    atexit(tidy);
    fesetround(FE_UPWARD);
    loader = dlopen(arguments[1], RTLD_NOW);
    if (count > 2) return list_devices();
    if ((int)CL(GetPlatformIDs, 1, &platform, NULL) || (int)CL(GetDeviceIDs, platform, 4L, 1L, &device, NULL))
        return 9;
    context = (void *)CL(CreateContext, NULL, 1L, &device, NULL, NULL, NULL);
    program = (void *)CL(CreateProgramWithSource, context, 1L, &source, NULL, NULL);
    CL(BuildProgram, program, 0L, NULL, NULL, NULL, NULL);
    printf("host\n");
    CL(EnqueueTask, CL(CreateCommandQueue, context, device, 0L, NULL), CL(CreateKernel, program, "say", NULL), 0L, NULL, NULL);

    pthread_t threads[4];
    float sums[4] = {0};
    for (int k = 0; k < 4; k++) pthread_create(&threads[k], NULL, work, &sums[k]);
    for (int k = 0; k < 4; k++) pthread_join(threads[k], NULL), printf("%a\n", sums[k]);

    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    for (int number = 1; number < 32; number++) {
        struct sigaction action;
        sigaction(number, NULL, &action);
        int caught = action.sa_handler != SIG_DFL && (action.sa_handler != SIG_IGN || number == SIGPIPE);
        if (caught || sigismember(&blocked, number)) printf("signal %d\n", number);
    }
    if (strcmp(setlocale(LC_ALL, NULL), "C")) printf("locale\n");
    if (fegetround() != FE_UPWARD) printf("rounding\n");
    fflush(stdout);
    CL(EnqueueTask, CL(CreateCommandQueue, context, device, 0L, NULL), CL(CreateKernel, program, "late", NULL), 0L, NULL, NULL);
    return 7; /* without waiting for it */
}
