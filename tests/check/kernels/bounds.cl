#include "common.h"
constant int table[4] = {1, 2, 3, 4};
typedef struct { int first[3]; int second; } Pair;
typedef struct __attribute__((packed)) { char tag; int value; } Packed;
int fetch(global int *p, int i) {
    return p[i]; // !out-of-bounds in bad_in_callee
}

KERNEL(bad_read_past_end) {
    b[G] = a[G + 1]; // !out-of-bounds
}
KERNEL(good_read_guarded) { b[G] = G + 1 < n ? a[G + 1] : 0; }
KERNEL(bad_write_before_start) {
    b[G - 1] = G; // !out-of-bounds
}
KERNEL(good_write_guarded) { if (G > 0) b[G - 1] = G; }
KERNEL(bad_unused_read) {
    int unused = a[G + n]; // !out-of-bounds
}
KERNEL(good_address_one_past_end) { for (global int *p = a; p != &a[n]; p++) b[G] += *p; }
KERNEL(bad_loop_bound) {
    for (int i = 0; i <= n; i++)
        b[G] += a[i]; // !out-of-bounds
}
KERNEL(good_short_circuit) { if (G + 9 < n && a[G + 9] > 3) b[G] = 1; }
KERNEL(bad_far_away) {
    b[G] = a[(long)n << 40]; // !out-of-bounds
}
KERNEL(bad_wrapping_index) {
    b[G] = a[(uint)G - 1]; // !out-of-bounds
}
KERNEL(good_back_inside) { global int *p = a + 1000; b[G] = p[G - 1000]; }
KERNEL(bad_constant) {
    b[G] = table[G % 5]; // !out-of-bounds
}
KERNEL(good_constant) { b[G] = table[G % 4]; }
KERNEL(bad_local_into_neighbour) {
    local int s[16], t[16];
    s[L] = t[L] = G;
    LOCAL_BARRIER;
    b[G] = s[L + 1] + t[L]; // !out-of-bounds
}
KERNEL(good_local) { local int s[16]; s[L] = G; LOCAL_BARRIER; b[G] = s[(L + 1) % 16]; }
KERNEL(bad_private) {
    int p[4] = {1, 2, 3, 4};
    p[a[G] % 5] = G; // !out-of-bounds
    b[G] = p[0];
}
KERNEL(good_private) { int p[4] = {1, 2, 3, 4}; p[a[G] % 4] = G; b[G] = p[0]; }
KERNEL(bad_into_next_member) {
    Pair p = {{1, 2, 3}, 4};
    b[G] = p.first[G % 4]; // !out-of-bounds
}
KERNEL(good_end_of_member) {
    Pair p = {{1, 2, 3}, 4};
    for (int *q = p.first; q < &p.first[3]; q++) b[G] += *q;
}
KERNEL(bad_into_next_row) {
    int m[2][2] = {{1, 2}, {3, 4}};
    b[G] = m[0][G % 3]; // !out-of-bounds
}
KERNEL(good_flattened_rows) { int m[2][2] = {{1, 2}, {3, 4}}; b[G] = ((int *)m)[G % 4]; }
KERNEL(bad_vector_tail) {
    b[G] = vload4(0, a + G).x; // !out-of-bounds
}
KERNEL(good_vload3_at_end) { b[G] = vload3(0, a + n - 3).z; }
KERNEL(bad_atomic) {
    atomic_inc(&b[a[G] + 1]); // !out-of-bounds
}
KERNEL(bad_null) {
    global int *p = G == 7 ? 0 : a;
    b[G] = *p; // !out-of-bounds
}
KERNEL(good_null_tested) { global int *p = G == 7 ? 0 : a; if (p) b[G] = *p; }
KERNEL(bad_chosen_buffer) {
    local int small[4], large[16];
    large[L] = 1;
    if (L < 4) small[L] = 2;
    LOCAL_BARRIER;
    b[G] = (G & 1 ? small : large)[L]; // !out-of-bounds
}
KERNEL(good_pointer_through_integer) { b[G] = *(global int *)((ulong)a + 4 * G); }
KERNEL(bad_in_callee) { b[G] = fetch(a, 2 * G); }
KERNEL(bad_endless_search) {
    int i = 0;
    while (a[i] != -1) // !out-of-bounds
        i++;
    b[G] = i;
}
KERNEL(bad_vector_pointer) {
    b[G] = ((global int4 *)(a + 1))[G / 8].x; // !misaligned
}
KERNEL(good_vload4_unaligned) { b[G] = vload4(G / 8, a + 1).x; }
KERNEL(bad_vector_store) {
    if (G < 15) *(global int4 *)(b + 4 * G + 2) = G; // !misaligned
}
KERNEL(good_vector_store) { if (G < 16) *(global int4 *)(b + 4 * G) = G; }
KERNEL(bad_int_from_bytes) {
    b[G] = *(global int *)((global char *)a + G); // !misaligned
}
KERNEL(good_packed_member) { b[G] = ((global Packed *)a)[G % 50].value; }
KERNEL(bad_local_vector) {
    local int s[20];
    s[L] = s[16 + L % 4] = 0; // ~race
    LOCAL_BARRIER;
    b[G] = (*(local int2 *)(s + L)).y; // !misaligned
}
KERNEL(bad_division) {
    b[G] = n / a[G]; // !division-by-zero
}
KERNEL(good_division_guarded_in_loop) {
    int d = a[G];
    for (int i = 0; i < 3; i++) if (d) b[G] += n / d;
}
KERNEL(bad_remainder_by_known_zero) {
    uint zero = 0;
    b[G] = n % zero; // !division-by-zero
}
KERNEL(bad_vector_division) {
    b[G] = ((int2)n / (int2)(1, G - 5)).x; // !division-by-zero
}
KERNEL(good_float_division) { b[G] = isinf(1.0f / a[G]); }
