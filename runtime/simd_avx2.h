// The SIMD layer for AVX2 with FMA and F16C.
#pragma once

#define VECTOR_BYTES 32
#define REGISTER "x"
#define ROUND "vround"
#include "simd_types.h"
#include "simd_pieces.h"
#include "simd_x86.h"

typedef int ints8 VECTOR(32);
typedef u8 bytes32 VECTOR(32);
typedef u64 words4 VECTOR(32);
typedef char chars32 VECTOR(32);

INLINE int any_lane(b8v m) { return __builtin_ia32_pmovmskb256((chars32)m) != 0; }
// A mask of the 32-bit elements among the first `count` bytes.
INLINE ints8 first_ints(int count) { return (ints8){0, 4, 8, 12, 16, 20, 24, 28} < count; }
INLINE block64 low_block(words4 v) { return (block64){v[0], v[1]}; }

INLINE block64 high_block(words4 v) {
    return (block64)__builtin_ia32_vextractf128_si256((ints8)v, 1);
}

INLINE words4 join_blocks(block64 low, block64 high) {
    words4 v;
    __asm__("vinserti128 $1, %2, %t1, %0" : "=x"(v) : "x"(low), "x"(high));
    return v;
}

INLINE void read_part(void *vector, int size, const void *p, int count, int element) {
    if (size == 16) {
        *(block64 *)vector = read_block(p, count, element);
    } else if (element >= 4) {
        *(ints8 *)vector = __builtin_ia32_maskloadd256(p, first_ints(count));
    } else if (count > 16) {
        block64 high = read_block((const u8 *)p + 16, count - 16, element);
        *(words4 *)vector = join_blocks(UNALIGNED(block64, p), high);
    } else {
        *(words4 *)vector = join_blocks(read_block(p, count, element), (block64){0});
    }
}

// This writes in pieces, because a masked store takes several times as long on AMD's cores.
INLINE void write_part(void *p, const void *vector, int size, int count, int element) {
    if (size == 16) {
        write_block(p, *(const block64 *)vector, count, element);
        return;
    }
    words4 v = *(const words4 *)vector;
    if (count == 32) {
        UNALIGNED(words4, p) = v;
        return;
    }
    if (count >= 16) UNALIGNED(block64, p) = low_block(v);
    block64 rest = count >= 16 ? high_block(v) : low_block(v);
    write_block((u8 *)p + (count & 16), rest, count & 15, element);
}

DEFINE_BINARY(bytes32, shuffle_bytes, "vpshufb")

// Keeps the low `width` bytes of each lane. Each 128-bit block moves its own to where they lie in the
// result, and zeroes the rest.
INLINE block64 truncate_lanes(intv v, u8 width) {
    const u8 lane = LANE_BITS / 8;
    bytes32 place = {EACH_OF_32(ITSELF, 0)};
    bytes32 source = place % 16 / width * lane + place % width;
    bytes32 elsewhere = (bytes32)(source / 16 != place / 16);
    words4 halves = (words4)shuffle_bytes((bytes32)v, source | elsewhere);
    return low_block(halves) | high_block(halves);
}

#define DEFINE_PACKING(bits) \
    INLINE packed##bits pack_##bits(intv v) { return (packed##bits)truncate_lanes(v, bits / 8); }
EACH_NARROW_WIDTH(DEFINE_PACKING)

// The instruction passes on a NaN in a; one in b sets every bit, which is a NaN too.
#define DEFINE_EXTREME(T, name, instruction)                         \
    INLINE T##v name##_##T(T##v a, T##v b) {                         \
        return (T##v)((T##_bits)instruction##_##T(b, a) | (b != b)); \
    }
#define DEFINE_EXTREMES(T) \
    DEFINE_EXTREME(T, maximum, max_or_second) DEFINE_EXTREME(T, minimum, min_or_second)
EACH_FLOAT(DEFINE_EXTREMES)

#if LANE_BITS == 32
#define GCC_FMA_f32 __builtin_ia32_vfmaddps256
#else
#define GCC_FMA_f32 __builtin_ia32_vfmaddps
#define GCC_FMA_f64 __builtin_ia32_vfmaddpd256
#endif

#include "simd_portable.h"
