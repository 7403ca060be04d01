/* Vectors of each type, and how they are loaded and stored. This is the first of the headers that every
   kernel is built after. The build's options define LANES, which is 4, 8 or 16, and INDEX, which is int or
   long. A type's name with a v after it, such as f32v, is a vector of LANES of those. */
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define INLINE static inline __attribute__((always_inline))
#define PASTE(a, b) PASTE_EXPANDED(a, b)
#define PASTE_EXPANDED(a, b) a##b
#define VECTOR(name) PASTE(name, LANES)
#define BITS_AS(type, v) PASTE(as_, VECTOR(type))(v)

/* A CPU's driver may build a wide vloadn or convert_ out of two narrow ones, which its compiler then does
   not join again. Clang's own vector operations avoid that. */
#if LANES > 4 && defined __clang__ && (defined __x86_64__ || defined __aarch64__)
#define UNALIGNED(space, C, p) ((space struct __attribute__((packed, may_alias)) { VECTOR(C) whole; } *)(p))->whole
#define VLOAD(space, C, p) UNALIGNED(const space, C, p)
#define VSTORE(space, C, v, p) (UNALIGNED(space, C, p) = (v))
#define CONVERT(type, v) __builtin_convertvector(v, VECTOR(type))
#else
#define VLOAD(space, C, p) VECTOR(vload)(0, p)
#define VSTORE(space, C, v, p) VECTOR(vstore)(v, 0, p)
#define CONVERT(type, v) PASTE(convert_, VECTOR(type))(v)
#endif

/* EACH_LANE(F) is F(s0), F(s1) and so on. EACH_HALF(F) gives F the shuffles that reduce a vector by halves:
   the one that moves its second half onto its first, then its second quarter, and so on down to one lane. */
#if LANES == 4
#define EACH_LANE(F) F(s0), F(s1), F(s2), F(s3)
#define EACH_HALF(F) F(s2323), F(s1111)
#define NUMBERS 0, 1, 2, 3
#elif LANES == 8
#define EACH_LANE(F) F(s0), F(s1), F(s2), F(s3), F(s4), F(s5), F(s6), F(s7)
#define EACH_HALF(F) F(s45674567), F(s23232323), F(s11111111)
#define NUMBERS 0, 1, 2, 3, 4, 5, 6, 7
#else
#define EACH_LANE(F) \
    F(s0), F(s1), F(s2), F(s3), F(s4), F(s5), F(s6), F(s7), F(s8), F(s9), F(sa), F(sb), F(sc), F(sd), F(se), F(sf)
#define EACH_HALF(F) F(s89abcdef89abcdef), F(s4567456745674567), F(s2323232323232323), F(s1111111111111111)
#define NUMBERS 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
#endif

/* An index or an offset, and a vector of them. */
typedef INDEX idx;
typedef VECTOR(INDEX) idxv;
#define LANE_NUMBERS ((idxv)(NUMBERS))
#define to_indices(v) CONVERT(INDEX, v)

/* A bool is a byte in an array, and in a vector all ones or all zeros. */
typedef uchar b8;
typedef VECTOR(char) b8v;
#define to_bool(comparison) CONVERT(char, comparison)

/* Returns `at` with the first lane's index, which is sure to be inside the array, in the lanes from n on. */
INLINE idxv first_indices(idxv at, int n) { return LANE_NUMBERS < (idx)n ? at : (idxv)(at.s0); }

/* These load or store fewer elements than a vector holds. They go by halves, and touch nothing past those. */
#define DEFINE_LOAD_PART(T, C, whole, part)                                                      \
    static C##whole load_part##whole##_##T(const __global C *p, int n) {                         \
        const C##part rest = load_part##part##_##T(p + (n & part), n & (part - 1));              \
        return n & part ? (C##whole)(vload##part(0, p), rest) : (C##whole)(rest, (C##part)(0));  \
    }
#define DEFINE_STORE_PART(name, space, C, whole, part)                                           \
    static void name##whole(space C *p, C##whole v, int n) {                                     \
        if (n & part) vstore##part(v.lo, 0, p);                                                  \
        name##part(p + (n & part), n & part ? v.hi : v.lo, n & (part - 1));                      \
    }
#define DEFINE_STORE(name, space, T, C)                                                          \
    static void name##_##T##_part4(space C *p, C##4 v, int n) {                                  \
        if (n > 0) p[0] = v.s0;                                                                  \
        if (n > 1) p[1] = v.s1;                                                                  \
        if (n > 2) p[2] = v.s2;                                                                  \
    }                                                                                            \
    DEFINE_STORE_PART(name##_##T##_part, space, C, 8, 4)                                         \
    DEFINE_STORE_PART(name##_##T##_part, space, C, 16, 8)                                        \
    INLINE void name##_##T(space C *p, T##v v, int n) {                                          \
        if (n == LANES) VSTORE(space, C, v, p);                                                  \
        else VECTOR(name##_##T##_part)(p, v, n);                                                 \
    }
#define AT_LANE(s) p[at.s]
#define PUT_LANE(s) (at.s >= 0 ? p[at.s] = v.s : 0)

/* Defines the type T, which OpenCL C calls C, and its accesses. `mask` is the signed integer of its width.

                    lanes side by side    an index for each lane
   global memory    load, store           gather, scatter
   local memory     read, write           pick, spread

   Those that take n touch only the first n lanes' elements, and scatter skips a negative index too. read and
   read_even (every other element) take whole vectors, so a tile has two vectors to spare at its end. */
#define DEFINE_VECTOR(T, C, mask)                                                                \
    typedef C T;                                                                                 \
    typedef VECTOR(C) T##v;                                                                      \
    INLINE T##v splat_##T(T value) { return (T##v)(value); }                                     \
    INLINE T##v select_##T(b8v m, T##v yes, T##v no) { return CONVERT(mask, m) ? yes : no; }     \
    INLINE T##v first_lanes_##T(T##v v, int n, T##v rest) {                                      \
        return (VECTOR(mask))(NUMBERS) < (mask)n ? v : rest;                                     \
    }                                                                                            \
    static C##4 load_part4_##T(const __global C *p, int n) {                                     \
        return (C##4)((C)(n > 0 ? p[0] : 0), (C)(n > 1 ? p[1] : 0), (C)(n > 2 ? p[2] : 0), (C)0); \
    }                                                                                            \
    DEFINE_LOAD_PART(T, C, 8, 4) DEFINE_LOAD_PART(T, C, 16, 8)                                   \
    INLINE T##v load_##T(const __global T *p, int n) {                                           \
        return n == LANES ? VLOAD(__global, C, p) : PASTE(VECTOR(load_part), _##T)(p, n);        \
    }                                                                                            \
    INLINE T##v broadcast_##T(const __global T *p) { return (T##v)(*p); }                        \
    static T##v gather_##T(const __global T *p, idxv at, int n) {                              \
        at = first_indices(at, n);                                                                \
        return (T##v)(EACH_LANE(AT_LANE));                                                       \
    }                                                                                            \
    DEFINE_STORE(store, __global, T, C)                                                          \
    static void scatter_##T(__global T *p, idxv at, T##v v, int n) {                           \
        at = LANE_NUMBERS < (idx)n ? at : (idxv)(-1);                                        \
        EACH_LANE(PUT_LANE);                                                                     \
    }                                                                                            \
    INLINE T##v read_##T(const __local T *p) { return VLOAD(__local, C, p); }                    \
    INLINE T##v read_even_##T(const __local T *p) {                                              \
        return (T##v)(read_##T(p).even, read_##T(p + LANES).even);                               \
    }                                                                                            \
    INLINE T##v pick_##T(const __local T *p, idxv at, int n) {                                 \
        at = first_indices(at, n);                                                                \
        return (T##v)(EACH_LANE(AT_LANE));                                                       \
    }                                                                                            \
    DEFINE_STORE(write, __local, T, C)                                                           \
    INLINE void spread_##T(__local T *p, idxv at, T##v v) { EACH_LANE(PUT_LANE); }

/* Defines the accesses of a type that arrays hold as a STORED, and vectors as a HELD. */
#define DEFINE_PACKED(T, STORED, HELD)                                                           \
    INLINE T##v select_##T(b8v m, T##v yes, T##v no) { return select_##HELD(m, yes, no); }       \
    INLINE T##v first_lanes_##T(T##v v, int n, T##v rest) { return first_lanes_##HELD(v, n, rest); } \
    INLINE T##v load_##T(const __global T *p, int n) { return unpack_##T(load_##STORED(p, n)); } \
    INLINE T##v broadcast_##T(const __global T *p) { return unpack_##T(broadcast_##STORED(p)); } \
    INLINE T##v gather_##T(const __global T *p, idxv at, int n) {                              \
        return unpack_##T(gather_##STORED(p, at, n));                                            \
    }                                                                                            \
    INLINE void store_##T(__global T *p, T##v v, int n) { store_##STORED(p, pack_##T(v), n); }   \
    INLINE void scatter_##T(__global T *p, idxv at, T##v v, int n) {                           \
        scatter_##STORED(p, at, pack_##T(v), n);                                                 \
    }

#define DEFINE_BOOL                                                                              \
    INLINE b8v splat_b8(int value) { return (b8v)((char)(value ? -1 : 0)); }                     \
    INLINE b8v unpack_b8(u8v v) { return v != (uchar)0; }                                        \
    INLINE u8v pack_b8(b8v v) { return BITS_AS(uchar, v) & (uchar)1; }                           \
    DEFINE_PACKED(b8, u8, i8)

/* float16 is computed on as float32, so a device needs no arithmetic for it. */
#define DEFINE_HALF                                                                              \
    typedef ushort f16;                                                                          \
    typedef f32v f16v;                                                                           \
    INLINE f16v splat_f16(float value) { return (f16v)(value); }                                 \
    INLINE f16v unpack_f16(u16v bits) { return VECTOR(vload_half)(0, (const __private half *)&bits); } \
    INLINE u16v pack_f16(f16v v) {                                                               \
        u16v bits;                                                                               \
        PASTE(VECTOR(vstore_half), _rte)(v, 0, (__private half *)&bits);                         \
        return bits;                                                                             \
    }                                                                                            \
    INLINE f16v round_f16(f32v v) { return unpack_f16(pack_f16(v)); }                            \
    DEFINE_PACKED(f16, u16, f32)
