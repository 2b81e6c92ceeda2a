// Counts the Collatz steps from 2**100 + 2 * id + 1 down to 1, in six 32-bit limbs.
#define LIMBS 6

kernel void collatz(global uint *steps)
{
    uint n[LIMBS] = {2 * get_global_id(0) + 1, 0, 0, 1 << 4, 0, 0}, count = 0;
    while ((n[0] ^ 1) | n[1] | n[2] | n[3] | n[4] | n[5]) {
        // An odd number becomes 3n + 1. Either way it is then even, and is halved.
        uint odd = n[0] & 1, factor = 2 * odd + 1, carry = odd;
        for (int k = 0; k < LIMBS; k++) {
            uint low = n[k] * factor + carry;
            carry = mul_hi(n[k], factor) + (low < carry);
            n[k] = low;
        }
        for (int k = 0; k < LIMBS - 1; k++)
            n[k] = n[k] >> 1 | n[k + 1] << 31;
        n[LIMBS - 1] >>= 1;
        count += 1 + odd;
    }
    steps[get_global_id(0)] = count;
}
