"""An ordinary pyopencl program: heat spreads along a rod, and one cell is warmed at each step."""

import numpy as np
import pyopencl as cl

SOURCE = """
kernel void spread(global const float *old, global float *new)
{
    int i = get_global_id(0), last = get_global_size(0) - 1;
    new[i] = 0.5f * old[i] + 0.25f * (old[max(i - 1, 0)] + old[min(i + 1, last)]);
}

kernel void warm(global float *rod, int cell)
{
    rod[cell] += 1;
}
"""
CELLS, STEPS = 1 << 22, 40

context = cl.create_some_context(interactive=False)
queue, program = cl.CommandQueue(context), cl.Program(context, SOURCE).build()
spread, warm = program.spread, program.warm
rod = np.zeros(CELLS, np.float32)
old, new = (cl.Buffer(context, cl.mem_flags.READ_WRITE, rod.nbytes) for _ in range(2))
cl.enqueue_copy(queue, old, rod)
for _ in range(STEPS):
    spread(queue, (CELLS,), None, old, new)
    warm(queue, (1,), None, new, np.int32(CELLS // 2))
    old, new = new, old
cl.enqueue_copy(queue, rod, old)
print(f"heat: {rod.sum():.1f}")
