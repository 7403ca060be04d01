// Exact dot products of bytes. A quad is the four bytes of an int32, of neighbouring channels.
#pragma once

typedef i32 quads VECTOR(VECTOR_BYTES);

// dot_quads(x, w, sum) adds to each lane of sum the four products of its bytes in x and in w, and
// wraps. Weights are signed. Inputs are signed on AArch64, and unsigned elsewhere.
#if defined __AVX512VNNI__ && VECTOR_BYTES == 64
INLINE i32v dot_quads(i32v x, i32v w, i32v sum) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
    return sum;
}
#elif defined SIGNED_INPUTS && defined __ARM_FEATURE_DOTPROD
INLINE i32v dot_quads(i32v x, i32v w, i32v sum) {
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(x), "w"(w));
    return sum;
}
#else
// Even and odd bytes are widened to 16 bits, since the sum of two products would saturate there.
typedef i16 signed_pairs VECTOR(VECTOR_BYTES);
typedef u16 unsigned_pairs VECTOR(VECTOR_BYTES);
typedef u32 unsigned_quads VECTOR(VECTOR_BYTES);
#ifdef SIGNED_INPUTS
typedef signed_pairs input_pairs;
#else
typedef unsigned_pairs input_pairs;
#endif
#define EVEN_BYTES(type, v) (signed_pairs)((type)((unsigned_pairs)(v) << 8) >> 8)
#define ODD_BYTES(type, v) (signed_pairs)((type)(v) >> 8)

// Multiplies 16-bit values, and adds the two products in each 32 bits. Each product fits 16 bits.
INLINE quads dot_pairs(signed_pairs x, signed_pairs w) {
#if defined __x86_64__ && VECTOR_BYTES > 16
    quads sums;
    __asm__("vpmaddwd %2, %1, %0" : "=" REGISTER(sums) : REGISTER(x), REGISTER(w));
    return sums;
#else
    const quads products = (quads)(x * w);
    return ((quads)((unsigned_quads)products << 16) >> 16) + (products >> 16);
#endif
}

INLINE i32v dot_quads(i32v x, i32v w, i32v sum) {
    const quads even = dot_pairs(EVEN_BYTES(input_pairs, x), EVEN_BYTES(signed_pairs, w));
    const quads odd = dot_pairs(ODD_BYTES(input_pairs, x), ODD_BYTES(signed_pairs, w));
    return (i32v)((quads)sum + even + odd);
}
#endif

// Packs four vectors of bytes into quads. Quad i has lane i of each.
INLINE i32v quads_across(const intv bytes[4]) {
    return (bytes[0] & 255) | (bytes[1] & 255) << 8 | (bytes[2] & 255) << 16 | (intv)((uintv)bytes[3] << 24);
}

// Packs four vectors of bytes into quads. Quad i has bytes 4 i to 4 i + 3, counting through them all.
INLINE i32v quads_along(const intv bytes[4]) {
#if defined __x86_64__ && VECTOR_BYTES > 16 && LANE_BITS == 32
    // Packing works within each 128 bits, and saturates.
    intv low, high, all;
    __asm__("vpackusdw %2, %1, %0" : "=" REGISTER(low) : REGISTER(bytes[0] & 255), REGISTER(bytes[1] & 255));
    __asm__("vpackusdw %2, %1, %0" : "=" REGISTER(high) : REGISTER(bytes[2] & 255), REGISTER(bytes[3] & 255));
    __asm__("vpackuswb %2, %1, %0" : "=" REGISTER(all) : REGISTER(low), REGISTER(high));
    return permute_i32(all, lane_numbers() % (LANES / 4) * 4 + lane_numbers() / (LANES / 4));
#else
    i32 in_order[LANES];
    UNROLLED for (int part = 0; part < 4; part++) store_i8((i8 *)in_order + part * LANES, bytes[part], LANES);
    return load_i32(in_order, LANES);
#endif
}
