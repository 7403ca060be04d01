/* Moves between a mask's lanes and the bits of a word, with the first lane in the lowest bit. Include
   it after kernel.h. */
#ifndef SKETCH_BITS_H
#define SKETCH_BITS_H

#define EACH_BYTE 0x0101010101010101u

/* Repeats the statement that follows with `at` as the number of each set bit of `word`. */
#define EACH_BIT(at, word) \
    for (u64 left_ = (word), at; left_ && (at = __builtin_ctzll(left_), 1); left_ &= left_ - 1)

INLINE int count_bits(u64 word) { return __builtin_popcountll(word); }
INLINE u64 low_bits(int64_t count) { return count >= 64 ? ~0ull : count > 0 ? (1ull << count) - 1 : 0; }

/* Makes a byte of 0 or 1 out of each of the lowest eight bits. */
INLINE u64 bytes_of_bits(u64 word)
{
    const u64 one_each = (word & 0xff) * EACH_BYTE & 0x8040201008040201u;
    return (one_each + 0x7f * EACH_BYTE) >> 7 & EACH_BYTE;
}

typedef u64 packed_words VECTOR(sizeof(packed8));

/* Returns a vector whose lanes are the bytes of these words. */
INLINE intv lanes_of_bytes(packed_words words)
{
#if LANE_BITS == 8
    return (intv)words;
#else
    return unpack_u8((packed8)words);
#endif
}

#if VECTOR_BYTES == 64
typedef char builtin_8 VECTOR(64);
typedef short builtin_16 VECTOR(64);
typedef int builtin_32 VECTOR(64);
typedef long long builtin_64 VECTOR(64);
typedef PASTE(builtin_, LANE_BITS) builtin_lanes;
#define TO_MASK_8 __builtin_ia32_cvtb2mask512
#define TO_MASK_16 __builtin_ia32_cvtw2mask512
#define TO_MASK_32 __builtin_ia32_cvtd2mask512
#define TO_MASK_64 __builtin_ia32_cvtq2mask512
#define FROM_MASK_8 __builtin_ia32_cvtmask2b512
#define FROM_MASK_16 __builtin_ia32_cvtmask2w512
#define FROM_MASK_32 __builtin_ia32_cvtmask2d512
#define FROM_MASK_64 __builtin_ia32_cvtmask2q512
#define COMPRESS_32 __builtin_ia32_compresssi512_mask
#define COMPRESS_64 __builtin_ia32_compressdi512_mask

INLINE u64 bits_of(b8v mask) { return PASTE(TO_MASK_, LANE_BITS)((builtin_lanes)mask); }
INLINE b8v mask_of(u64 word) { return (b8v)PASTE(FROM_MASK_, LANE_BITS)(word); }
#else
INLINE u64 bits_of(b8v mask)
{
#if VECTOR_BYTES == 32 && LANE_BITS == 8
    return (u32)__builtin_ia32_pmovmskb256((chars32)mask);
#elif VECTOR_BYTES == 32 && LANE_BITS == 32
    return __builtin_ia32_movmskps256((f32v)mask);
#elif VECTOR_BYTES == 32 && LANE_BITS == 64
    return __builtin_ia32_movmskpd256((f64v)mask);
#else
#if LANE_BITS == 8
    const packed_words bytes = (packed_words)mask;
#else
    const packed_words bytes = (packed_words)pack_8(mask);
#endif
    /* The product gathers the lowest bit of each byte in the highest byte. */
    u64 word = 0;
    UNROLLED for (int i = 0; 8 * i < LANES; i++) word |= (bytes[i] & EACH_BYTE) * 0x0102040810204080u >> 56 << 8 * i;
    return word & low_bits(LANES);
#endif
}

INLINE b8v mask_of(u64 word)
{
#if LANE_BITS >= LANES
#define BIT_OF_LANE(i) (int_lane)(1u << (i))
    return (((intv){0} + (int_lane)word) & (intv){EACH_LANE(BIT_OF_LANE)}) != 0;
#else
    packed_words bytes = {0};
    UNROLLED for (int i = 0; 8 * i < LANES; i++) bytes[i] = bytes_of_bits(word >> 8 * i);
    return lanes_of_bytes(bytes) != 0;
#endif
}
#endif

/* Moves `word` down by a vector, and puts `bits` in at its top. That needs no variable shift. */
INLINE u64 appended(u64 word, u64 bits) { return word >> (LANES - 1) >> 1 | bits << (64 - LANES); }

#if LANE_BITS >= 32
/* Returns in each lane how many bits are set, up to and including its own. */
INLINE intv running_counts(u64 word)
{
    const u64 first = bytes_of_bits(word) * EACH_BYTE;
    return lanes_of_bytes((packed_words){first, LANES > 8 ? (bytes_of_bits(word >> 8) + (first >> 56)) * EACH_BYTE : 0});
}

/* Returns the numbers of the lanes whose bits are set, in the first lanes. */
INLINE intv chosen_lanes(u64 word)
{
#if VECTOR_BYTES == 64
    const builtin_lanes all = (builtin_lanes)lane_numbers();
    return (intv)PASTE(COMPRESS_, LANE_BITS)(all, all, word);
#else
    /* For each four bits, the numbers of those that are set, a byte each. */
    static const u32 of_four[16] = {0x0, 0x0, 0x1, 0x100, 0x2, 0x200, 0x201, 0x20100,
                                    0x3, 0x300, 0x301, 0x30100, 0x302, 0x30200, 0x30201, 0x3020100};
    u64 bytes = of_four[word & 15];
    if (LANES > 4) bytes |= (u64)(of_four[word >> 4 & 15] + 0x04040404) << 8 * count_bits(word & 15);
    return lanes_of_bytes((packed_words){bytes, 0});
#endif
}
#endif

#endif
