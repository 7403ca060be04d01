// Defines permute_T and transpose_T, which move values between lanes.
#pragma once

#ifndef NATIVE_PERMUTE
INLINE intv permute_lanes(intv v, intv indices) {
#ifdef __clang__
    return __builtin_shufflevector(v, indices);
#else
    return __builtin_shuffle(v, indices);
#endif
}
#endif

// A transpose needs only four shuffles, each one instruction without an index vector: two that
// interleave within 128-bit blocks, and two that pick whole blocks.
enum { BLOCK_LANES = 128 / LANE_BITS, BLOCKS = VECTOR_BYTES / 16 };
#define ZIP_LOW(i) ((i) % 2 * LANES + ((i) & -BLOCK_LANES) + (i) % BLOCK_LANES / 2)
#define ZIP_HIGH(i) (ZIP_LOW(i) + BLOCK_LANES / 2)
#define EVEN_BLOCKS(i) ((i) + ((i) & -BLOCK_LANES))
#define ODD_BLOCKS(i) (EVEN_BLOCKS(i) + BLOCK_LANES)

INLINE void zip_rows(intv to[LANES], const intv from[LANES]) {
    UNROLLED for (int row = 0; row < LANES; row += 2) {
        int first = (row & -BLOCK_LANES) + row % BLOCK_LANES / 2;
        intv a = from[first], b = from[first + BLOCK_LANES / 2];
        to[row] = SHUFFLE(a, b, EACH_LANE(ZIP_LOW));
        to[row + 1] = SHUFFLE(a, b, EACH_LANE(ZIP_HIGH));
    }
}

INLINE void unzip_blocks(intv to[LANES], const intv from[LANES]) {
    UNROLLED for (int row = 0; row < LANES / 2; row++) {
        intv a = from[EVEN_BLOCKS(row)], b = from[ODD_BLOCKS(row) % LANES];
        to[row] = SHUFFLE(a, b, EACH_LANE(EVEN_BLOCKS));
        to[row + LANES / 2] = SHUFFLE(a, b, EACH_LANE(ODD_BLOCKS));
    }
}

// Returns whichever of the two arrays ends up with the result.
INLINE intv *transpose_lanes(intv *rows, intv *spare) {
    intv *swap;
#define STEP(shuffle) (shuffle(spare, rows), swap = rows, rows = spare, spare = swap)
    STEP(zip_rows);
    if (BLOCK_LANES > 2) STEP(zip_rows);
    if (BLOCK_LANES > 4) STEP(zip_rows);
    if (BLOCK_LANES > 8) STEP(zip_rows);
    if (BLOCKS > 1) STEP(unzip_blocks);
    if (BLOCKS > 2) STEP(unzip_blocks);
#undef STEP
    return rows;
}

// `to` and `from` carry a Tv's bits to full-width integer lanes and back.
#define DEFINE_SHUFFLES(T, to, from)                                              \
    INLINE T##v permute_##T(T##v v, intv indices) {                               \
        return (T##v)from(permute_lanes(to(v), indices));                         \
    }                                                                             \
    INLINE void transpose_##T(T##v rows[LANES]) {                                 \
        intv lanes[LANES], spare[LANES];                                          \
        UNROLLED for (int i = 0; i < LANES; i++) lanes[i] = to(rows[i]);          \
        const intv *result = transpose_lanes(lanes, spare);                       \
        UNROLLED for (int i = 0; i < LANES; i++) rows[i] = (T##v)from(result[i]); \
    }

#define AS_LANES(v) ((intv)(v))
#define DEFINE_INTEGER_SHUFFLES(bits) \
    DEFINE_SHUFFLES(i##bits, AS_LANES, AS_LANES) DEFINE_SHUFFLES(u##bits, AS_LANES, AS_LANES)
EACH_WIDTH(DEFINE_INTEGER_SHUFFLES)
#define permute_b8 permute_i8
#define transpose_b8 transpose_i8

#if LANE_BITS >= 32
#define F32_TO_LANES(v) CONVERT_BITS((f32_bits)(v), intv)
#define F32_FROM_LANES(v) CONVERT_BITS(v, f32_bits)
DEFINE_SHUFFLES(f32, F32_TO_LANES, F32_FROM_LANES)
#define permute_f16 permute_f32
#define transpose_f16 transpose_f32
#endif

#if LANE_BITS == 64
DEFINE_SHUFFLES(f64, AS_LANES, AS_LANES)
#endif
