/* A nonce search whose 1,200 rounds are unrolled in the source, launched in batches. */
#include "host.h"

int main(void) {
    static char source[1 << 17];
    char *end = source;
    end += sprintf(end, "kernel void search(global uint *hit_count, uint first_nonce) {\n"
                        "    uint s0 = first_nonce + get_global_id(0), s1 = 1, s2 = 2, s3 = 3;\n");
    for (int round = 0; round < 1200; round++)
        end += sprintf(end, "    s%d = rotate(s%d + (s%d ^ s%d) + %uu, %du);\n", round % 4, round % 4,
                       (round + 1) % 4, (round + 3) % 4, generate_random_bits(), 1 + round % 31);
    sprintf(end, "    if ((s0 ^ s1 ^ s2 ^ s3) < 1 << 20) atomic_inc(hit_count);\n}\n");
    unsigned hit_count = 0, batch_size = 1 << 16;
    open_device(0);
    cl_kernel kernel = create_kernel(build_program(source, ""), "search");
    cl_mem counter = create_buffer(4, &hit_count);
    SET_ARG(kernel, 0, counter);
    for (unsigned first_nonce = 0; first_nonce < 24 * batch_size; first_nonce += batch_size) {
        SET_ARG(kernel, 1, first_nonce);
        launch_1d(kernel, batch_size, 128);
        read_buffer(counter, 4, &hit_count);
    }
    return print_checksum(hit_count);
}
