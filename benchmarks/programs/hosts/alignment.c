/* Dynamic time warping by tiles: one launch per anti-diagonal, with barriers in a loop. */
#include "host.h"

static const char *source = SOURCE(
    kernel void fill_tiles(global float *cost, global const float *series, int n, int diagonal) {
        local float tile[17][17];
        int lane = get_local_id(0), stride = n + 1;
        int tile_x = max(0, diagonal - n / 16 + 1) + (int)get_group_id(0);
        int x0 = 16 * tile_x, y0 = 16 * (diagonal - tile_x);
        tile[0][lane + 1] = cost[y0 * stride + x0 + lane + 1];
        tile[lane + 1][0] = cost[(y0 + lane + 1) * stride + x0];
        if (lane == 0) tile[0][0] = cost[y0 * stride + x0];
        for (int step = 0; step < 31; step++) {
            barrier(CLK_LOCAL_MEM_FENCE);
            int y = step - lane;
            if (y >= 0 && y < 16) {
                float best = fmin(tile[y][lane], fmin(tile[y][lane + 1], tile[y + 1][lane]));
                tile[y + 1][lane + 1] = best + fabs(series[x0 + lane] - series[n + y0 + y]);
            }
        }
        for (int y = 0; y < 16; y++) cost[(y0 + y + 1) * stride + x0 + lane + 1] = tile[y + 1][lane + 1];
    }
);

int main(void) {
    int n = 3072, tile_count = n / 16;
    size_t cell_count = (size_t)(n + 1) * (n + 1);
    open_device(0);
    cl_kernel kernel = create_kernel(build_program(source, ""), "fill_tiles");
    cl_mem cost = create_buffer(4 * cell_count, calloc(cell_count, 4));
    for (int pair = 0; pair < 8; pair++) {
        cl_mem series = create_buffer(8 * n, generate_floats(2 * n));
        SET_ARG(kernel, 0, cost), SET_ARG(kernel, 1, series), SET_ARG(kernel, 2, n);
        for (int diagonal = 0; diagonal < 2 * tile_count - 1; diagonal++) {
            SET_ARG(kernel, 3, diagonal);
            launch_1d(kernel, 16 * (tile_count - abs(diagonal - tile_count + 1)), 16);
        }
        CHECK(clReleaseMemObject(series));
    }
    return print_checksum(compute_checksum(cost, cell_count));
}
