// Defines load_T, store_T and broadcast_T for each type, from a target's read_part and write_part.
#pragma once

#define DEFINE_PACKED_ACCESS(bits)                                              \
    INLINE packed##bits read_##bits(const void *p, int n) {                     \
        const int count = n * (bits / 8), size = sizeof(packed##bits);          \
        if (IS_CONSTANT(n) && count == size) return UNALIGNED(packed##bits, p); \
        packed##bits v;                                                         \
        read_part(&v, size, p, count, bits / 8);                                \
        return v;                                                               \
    }                                                                           \
    INLINE void write_##bits(void *p, packed##bits v, int n) {                  \
        const int count = n * (bits / 8), size = sizeof(packed##bits);          \
        if (IS_CONSTANT(n) && count == size) UNALIGNED(packed##bits, p) = v;    \
        else write_part(p, &v, size, count, bits / 8);                          \
    }
EACH_WIDTH(DEFINE_PACKED_ACCESS)

#define DEFINE_BROADCAST(T) \
    INLINE T##v broadcast_##T(const T *p) { return splat_##T(*p); }

#define DEFINE_NARROW_ACCESS(T, bits)                                                  \
    INLINE T##v load_##T(const T *p, int n) { return unpack_##T(read_##bits(p, n)); }  \
    INLINE void store_##T(T *p, T##v v, int n) { write_##bits(p, pack_##bits(v), n); } \
    DEFINE_BROADCAST(T)

#define DEFINE_WIDE_ACCESS(T, bits)                                                     \
    INLINE T##v load_##T(const T *p, int n) { return (T##v)read_##bits(p, n); }         \
    INLINE void store_##T(T *p, T##v v, int n) { write_##bits(p, (packed##bits)v, n); } \
    DEFINE_BROADCAST(T)

#define DEFINE_NARROW_ACCESSES(bits) \
    DEFINE_NARROW_ACCESS(i##bits, bits) DEFINE_NARROW_ACCESS(u##bits, bits)
#define DEFINE_WIDE_ACCESSES(bits) \
    DEFINE_WIDE_ACCESS(i##bits, bits) DEFINE_WIDE_ACCESS(u##bits, bits)
EACH_NARROW_WIDTH(DEFINE_NARROW_ACCESSES)
APPLY(DEFINE_WIDE_ACCESSES, LANE_BITS)

INLINE b8v load_b8(const b8 *p, int n) { return load_u8(p, n) != 0; }
INLINE void store_b8(b8 *p, b8v v, int n) { store_i8((i8 *)p, v & 1, n); }
DEFINE_BROADCAST(b8)

#if LANE_BITS == 64
DEFINE_WIDE_ACCESS(f64, 64)
#endif

#if LANE_BITS >= 32 && LANES > 2
DEFINE_WIDE_ACCESS(f32, 32)
#elif LANE_BITS >= 32
INLINE f32v load_f32(const f32 *p, int n) { return (f32v){p[0], n > 1 ? p[1] : 0}; }
INLINE void store_f32(f32 *p, f32v v, int n) {
    p[0] = v[0];
    if (n > 1) p[1] = v[1];
}
DEFINE_BROADCAST(f32)
#endif

#if LANE_BITS >= 32
INLINE f16v load_f16(const f16 *p, int n) { return unpack_f16(read_16(p, n)); }
INLINE void store_f16(f16 *p, f16v v, int n) { write_16(p, pack_f16(v), n); }
INLINE f16v broadcast_f16(const f16 *p) { return unpack_f16((packed16){0} + *p); }
#endif
