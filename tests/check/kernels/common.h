// Unless a kernel says otherwise it runs 64 work-items in groups of 16, with a = 0..63,
// b = 64 zeros and n = 64. A line that is at fault ends in `// !KIND`, and one that gets only a
// note in `// ~KIND`. `// <-` marks the other access of a race, or the origin of a value.
#define KERNEL(name) kernel void name(global int *a, global int *b, int n)
#define G ((int)get_global_id(0))
#define L ((int)get_local_id(0))
#define W ((int)get_group_id(0))
#define LOCAL_BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define GLOBAL_BARRIER barrier(CLK_GLOBAL_MEM_FENCE)
