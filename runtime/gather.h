// Loads at computed indices, which `within` keeps inside their array. Include it after kernel.h.
#pragma once

// gather_T(p, size, offsets, n) has p[offsets[i]] in each of its first n lanes. It reads nothing
// outside the `size` elements from p on, which fill at least four bytes.
#if defined __AVX2__ && VECTOR_BYTES > 16
#define GATHER_INSTRUCTION(bits) "vpgather" LANE_SUFFIX SUFFIX_##bits
// Tells the compiler that the instruction reads the table, however long that is.
#define ALL_FROM(p) (*(const struct { char bytes[1 << 30]; } *)(p))
#if VECTOR_BYTES == 64
#define GATHER_INTO(v, bits, offsets, scale)                       \
    u16 wanted = first_bits(n);                                    \
    __asm__(GATHER_INSTRUCTION(bits) " (%2,%3," #scale "), %0%{%1%}" \
            : "+&v"(v), "+Yk"(wanted) : "r"(p), "v"(offsets), "m"(ALL_FROM(p)))

// Offsets that are computed from smooth data lie close together. Two vectors around the first lane's
// element then hold them all, and arrive far sooner than a gather would. That matters in a binary
// search, where each step waits for the load before.
#define RETURN_IF_CLOSE(T, bits)                                                             \
    if (bits == LANE_BITS && n == LANES && size >= 2 * LANES) {                              \
        const int64_t wanted = offsets[0] < LANES ? 0 : offsets[0] - LANES;                  \
        const int64_t first = wanted < size - 2 * LANES ? wanted : size - 2 * LANES;         \
        intv places = offsets - (int_lane)first;                                             \
        u16 far;                                                                             \
        __asm__("vptestm" LANE_SUFFIX " %2, %1, %0"                                          \
                : "=Yk"(far) : "v"(places), "v"((intv){0} - 2 * LANES));                     \
        if (!far) {                                                                          \
            intv low, high;                                                                  \
            __builtin_memcpy(&low, p + first, sizeof low);                                   \
            __builtin_memcpy(&high, p + first + LANES, sizeof high);                         \
            __asm__("vpermi2" LANE_SUFFIX " %2, %1, %0" : "+v"(places) : "v"(low), "v"(high)); \
            return load_##T((const T *)&places, LANES);                                      \
        }                                                                                    \
    }
#else
#define RETURN_IF_CLOSE(T, bits)
#define GATHER_INTO(v, bits, offsets, scale)                                              \
    packed##bits wanted = (packed##bits)((packed##bits){EACH_LANE(ITSELF)} < (u##bits)n); \
    __asm__(GATHER_INSTRUCTION(bits) " %1, (%2,%3," #scale "), %0"                        \
            : "+&x"(v), "+&x"(wanted) : "r"(p), "x"(offsets), "m"(ALL_FROM(p)))
#endif

#define DEFINE_GATHER(T, bits, bytes)                                           \
    INLINE T##v gather_##T(const T *p, int64_t size, intv offsets, int n) {     \
        RETURN_IF_CLOSE(T, bits)                                                \
        packed##bits lanes = {0};                                               \
        GATHER_INTO(lanes, bits, offsets, bytes);                               \
        return load_##T((const T *)&lanes, LANES);                              \
    }

// Gathers the bytes at `offsets` into the low end of each lane. No instruction gathers fewer than four,
// so near the end of the array it starts early and shifts.
INLINE intv gather_bytes(const void *p, int64_t size, intv offsets, int n) {
    const intv starts = minimum_signed(offsets, (intv){0} + (int_lane)(size - 4));
    packed32 words = {0};
    GATHER_INTO(words, 32, starts, 1);
    return (intv)((uintv)load_u32((const u32 *)&words, LANES) >> (uintv)((offsets - starts) * 8));
}
#define DEFINE_NARROW_GATHER(T, result)                                         \
    INLINE T##v gather_##T(const T *p, int64_t size, intv offsets, int n) {     \
        const intv bits = gather_bytes(p, size * sizeof(T), offsets * (int)sizeof(T), n); \
        return result;                                                          \
    }
#else
#define DEFINE_GATHER(T, ...)                                                   \
    INLINE T##v gather_##T(const T *p, int64_t size, intv offsets, int n) {     \
        return GATHER(T, p[offsets[lane]], n);                                  \
    }
#define DEFINE_NARROW_GATHER DEFINE_GATHER
#endif

DEFINE_NARROW_GATHER(b8, wrap_u8(bits) != 0)
DEFINE_NARROW_GATHER(i8, wrap_i8(bits))
DEFINE_NARROW_GATHER(u8, wrap_u8(bits))
DEFINE_NARROW_GATHER(i16, wrap_i16(bits))
DEFINE_NARROW_GATHER(u16, wrap_u16(bits))
DEFINE_NARROW_GATHER(f16, unpack_f16(pack_16(bits)))
DEFINE_GATHER(i32, 32, 4)
DEFINE_GATHER(u32, 32, 4)
DEFINE_GATHER(f32, 32, 4)
#if LANE_BITS == 64
DEFINE_GATHER(i64, 64, 8)
DEFINE_GATHER(u64, 64, 8)
DEFINE_GATHER(f64, 64, 8)
#endif
