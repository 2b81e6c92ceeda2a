/* Connected components by label propagation: a flag is reset and read back at each step. */
#include "host.h"

static const char *source = SOURCE(
    kernel void propagate(global const int *starts, global const int *edges, global const int *labels,
                          global int *next_labels, global int *has_changed, int node_count) {
        int node = get_global_id(0);
        if (node >= node_count) return;
        int label = labels[node];
        for (int edge = starts[node]; edge < starts[node + 1]; edge++)
            label = min(label, labels[edges[edge]]);
        if (label != labels[node]) *has_changed = 1;
        next_labels[node] = label;
    }
);

int main(void) {
    int node_count = 100000, edge_count = 0, has_changed = 1, step = 0;
    open_device(0);
    cl_kernel kernel = create_kernel(build_program(source, ""), "propagate");
    int *starts = malloc(4 * (node_count + 1)), *edges = malloc(4 * 8 * node_count);
    int *labels = malloc(4 * node_count);
    for (int node = 0; node < node_count; node++) {
        starts[node] = edge_count, labels[node] = node;
        for (int degree = 2 + generate_random_bits() % 6; degree; degree--)
            edges[edge_count++] = (node + node_count - 200 + generate_random_bits() % 401) % node_count;
    }
    starts[node_count] = edge_count;
    cl_mem start_buffer = create_buffer(4 * (node_count + 1), starts), flag = create_buffer(4, NULL);
    cl_mem edge_buffer = create_buffer(4 * edge_count, edges);
    cl_mem label_buffers[] = {create_buffer(4 * node_count, labels), create_buffer(4 * node_count, NULL)};
    for (; has_changed; step++) {
        has_changed = 0;
        write_buffer(flag, 4, &has_changed);
        SET_ARG(kernel, 0, start_buffer), SET_ARG(kernel, 1, edge_buffer);
        SET_ARG(kernel, 2, label_buffers[step % 2]), SET_ARG(kernel, 3, label_buffers[1 - step % 2]);
        SET_ARG(kernel, 4, flag), SET_ARG(kernel, 5, node_count);
        launch_1d(kernel, node_count, 128);
        read_buffer(flag, 4, &has_changed);
    }
    read_buffer(label_buffers[step % 2], 4 * node_count, labels);
    double checksum = step;
    for (int node = 0; node < node_count; node++) checksum += labels[node];
    return print_checksum(checksum);
}
