// Partial accesses and changes of width for the targets whose vectors are 128 bits.
#pragma once

#include "simd_pieces.h"

INLINE int any_lane(b8v m) { return (((block64)m)[0] | ((block64)m)[1]) != 0; }

// Up to four wide elements are read more quickly one by one than through a call.
INLINE void read_part(void *vector, int size, const void *p, int count, int element) {
    if (IS_CONSTANT(count) || element < 4 || count == 16) {
        *(block64 *)vector = read_block(p, count, element);
        return;
    }
    block32 words = {0};
    UNROLLED for (int i = 0; i < 4; i++)
        if (4 * i < count) words[i] = UNALIGNED(u32, (const u32 *)p + i);
    *(block32 *)vector = words;
}

INLINE void write_part(void *p, const void *vector, int size, int count, int element) {
    write_block(p, *(const block64 *)vector, count, element);
}

// Interleaving with zeros doubles the width, and taking the even elements halves it.
INLINE uintv zero_extend(block8 v, int bits) {
    if (bits <= 8 && LANE_BITS > 8)
        v = SHUFFLE(v, (block8){0}, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    if (bits <= 16 && LANE_BITS > 16)
        v = (block8)SHUFFLE((block16)v, (block16){0}, 0, 8, 1, 9, 2, 10, 3, 11);
    if (LANE_BITS > 32) v = (block8)SHUFFLE((block32)v, (block32){0}, 0, 4, 1, 5);
    return (uintv)v;
}

INLINE block8 truncate_lanes(intv lanes, int bits) {
    block8 v = (block8)lanes;
    if (LANE_BITS > 32) v = (block8)SHUFFLE((block32)v, (block32)v, 0, 2, 4, 6);
    if (bits <= 16 && LANE_BITS > 16)
        v = (block8)SHUFFLE((block16)v, (block16)v, 0, 2, 4, 6, 8, 10, 12, 14);
    if (bits <= 8 && LANE_BITS > 8)
        v = SHUFFLE(v, v, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
    return v;
}

#define DEFINE_PACKING(bits)                                                                     \
    INLINE intv unpack_u##bits(packed##bits v) { return (intv)zero_extend((block8)v, bits); }    \
    INLINE intv unpack_i##bits(packed##bits v) {                                                 \
        return (intv)(zero_extend((block8)v, bits) << (LANE_BITS - bits)) >> (LANE_BITS - bits); \
    }                                                                                            \
    INLINE packed##bits pack_##bits(intv v) { return (packed##bits)truncate_lanes(v, bits); }
EACH_NARROW_WIDTH(DEFINE_PACKING)
