// Reduces an angle of any size modulo pi / 2, one lane at a time.
#pragma once

// The binary digits of 2 / pi, after a word of zeros.
static const u64 TWO_OVER_PI[] = {
    0x0000000000000000, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041,
    0xfe5163abdebbc561, 0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e,
    0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b,
    0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d,
    0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab};

// The upper 64 bits of a * b.
static inline u64 upper_product(u64 a, u64 b) {
#ifdef __SIZEOF_INT128__
    return (unsigned __int128)a * b >> 64;
#else
    u64 middle = (a >> 32) * (u32)b + ((u64)(u32)a * (u32)b >> 32);
    return (a >> 32) * (b >> 32) + (middle >> 32) + (((u32)a * (b >> 32) + (u32)middle) >> 32);
#endif
}

// The 64 bits that start `shift` bits into the pair.
static inline u64 bits_from(u64 high, u64 low, int shift) {
    return high << shift | low >> 1 >> (63 - shift);
}

// Returns x - n pi / 2 for the nearest n, and gives the last two bits of n. x is finite, and at
// least 1.
static inline f64 reduce_huge_angle(f64 x, int *quarters) {
    u64 bits = UNALIGNED(u64, &x), mantissa = (bits & ((1ull << 52) - 1)) | 1ull << 52;
    // Earlier digits would add only a whole number to mantissa * 2^exponent / (2 pi).
    int exponent = (int)(bits >> 52) - 1075, first = exponent - 2 + 64, shift = first % 64;
    const u64 *digits = TWO_OVER_PI + first / 64;
    u64 middle = bits_from(digits[1], digits[2], shift), product = mantissa * middle;

    // The fractional part of x / (2 pi), in 128 bits.
    u64 low = product + upper_product(mantissa, bits_from(digits[2], digits[3], shift));
    u64 high = mantissa * bits_from(digits[0], digits[1], shift) + upper_product(mantissa, middle);
    high += low < product;
    *quarters = (high + (1ull << 61)) >> 62;

    // The distance to the nearest multiple of pi / 2. For no float64 are its first 62 bits all zero.
    u64 negative = -(high >> 61 & 1);
    high = bits_from(high, low, 2) ^ negative;
    low = low << 2 ^ negative;
    int zeros = __builtin_clzll(high);
    const u64 quarter_pi = 0xc90fdaa22168c235;
    i64 size = upper_product(bits_from(high, low, zeros), quarter_pi) >> 1;
    return (negative ? -size : size) * 0x1p-62 / (f64)((i64)1 << zeros);
}
