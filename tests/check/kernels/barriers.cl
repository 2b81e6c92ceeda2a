#include "common.h"
void synchronise(void) {
    LOCAL_BARRIER; // !barrier-divergence in bad_two_calls
}

KERNEL(bad_in_branch) {
    if (L < 8) LOCAL_BARRIER; // !barrier-divergence
}
KERNEL(bad_once_and_then_in_step) {
    local int s[16];
    if (L) LOCAL_BARRIER; // !barrier-divergence
    for (int i = 0; i < 3; i++) { s[L] = G + i; LOCAL_BARRIER; b[G] += s[L ^ 1]; LOCAL_BARRIER; }
}
KERNEL(good_branch_on_group) { if (W < 2) LOCAL_BARRIER; b[G] = 1; }
KERNEL(bad_early_return) {
    if (G >= n - 3) return;
    LOCAL_BARRIER; // !barrier-divergence
}
KERNEL(good_whole_groups_return) { if (G >= n - 16) return; LOCAL_BARRIER; b[G] = 1; }
KERNEL(good_return_after_last_barrier) { LOCAL_BARRIER; if (L) return; b[W] = 1; }
KERNEL(bad_trip_counts) {
    for (int i = L; i < 40; i += 16)
        LOCAL_BARRIER; // !barrier-divergence
}
KERNEL(good_trip_counts) { for (int i = L; i < 48; i += 16) { LOCAL_BARRIER; b[G] += i; } }
KERNEL(bad_one_in_each_arm) {
    if (L & 1)
        LOCAL_BARRIER; // !barrier-divergence
    else
        GLOBAL_BARRIER; // !barrier-divergence
}
KERNEL(bad_two_calls) { if (L & 1) synchronise(); else synchronise(); }
KERNEL(bad_skipped_trip) {
    for (int i = 0; i < 16; i++) {
        if (i == L) continue;
        LOCAL_BARRIER; // !barrier-divergence
    }
}
KERNEL(bad_break) {
    for (int i = 0; i < 4; i++) {
        LOCAL_BARRIER; // !barrier-divergence
        if (a[G] == 37) break;
    }
}
KERNEL(good_branch_on_equal_data) { if (a[G] / 16 == 1) LOCAL_BARRIER; b[G] = 2; }
KERNEL(good_loop_on_shared_flag) {
    local int more;
    int left = a[G] % 5;
    do {
        LOCAL_BARRIER;
        if (L == 0) more = 0;
        LOCAL_BARRIER;
        if (left-- > 0) atomic_or(&more, 1);
        LOCAL_BARRIER;
    } while (more);
    b[G] = left;
}
KERNEL(good_uneven_loop_between) {
    LOCAL_BARRIER;
    for (int i = 0; i < L; i++) b[G]++;
    LOCAL_BARRIER;
}
KERNEL(bad_different_flags) {
    barrier(L ? CLK_LOCAL_MEM_FENCE : CLK_GLOBAL_MEM_FENCE); // !barrier-divergence
}
KERNEL(bad_one_row) { // 8,8 by 4,4
    if (get_local_id(1) == 0) LOCAL_BARRIER; // !barrier-divergence
}
KERNEL(good_groups_of_one) { // 8 by 1
    if (G & 1) LOCAL_BARRIER;
}
