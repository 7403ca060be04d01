// Loads at computed places, without the gather instruction, which is slow on many CPUs.
#pragma once

// pick_near_T(p, wanted, vectors) has p[wanted[i]] in lane i. All lie within the first few vectors from p.
#if VECTOR_BYTES == 64
#define RETURN_PICKED_IN_PAIRS(T)                                                                        \
    if (sizeof(T) * LANES == VECTOR_BYTES && vectors > 1) {                                              \
        UNROLL(4)                                                                                        \
        for (int at = 0; at < vectors * LANES; at += 2 * LANES) {                                        \
            T##v low = load_##T(p + at, LANES);                                                          \
            u16 here;                                                                                    \
            __asm__("vpcmpnlt" LANE_SUFFIX " %2, %1, %0" : "=Yk"(here) : "v"(wanted), "v"((intv){0} + at)); \
            if (at + LANES == vectors * LANES) {                                                         \
                __asm__("vperm" LANE_SUFFIX " %2, %1, %0%{%3%}" : "+v"(picked) : "v"(wanted), "v"(low), "Yk"(here)); \
                break;                                                                                   \
            }                                                                                            \
            const T##v high = load_##T(p + at + LANES, LANES);                                           \
            __asm__("vpermt2" LANE_SUFFIX " %2, %1, %0" : "+v"(low) : "v"(wanted), "v"(high));           \
            if (at) __asm__("vmova" FLOAT_SUFFIX " %1, %0%{%2%}" : "+v"(picked) : "v"(low), "Yk"(here)); \
            else picked = low;                                                                           \
        }                                                                                                \
        return picked;                                                                                   \
    }
#define FLOAT_SUFFIX PASTE(SUFFIX_f, LANE_BITS)
#else
#define RETURN_PICKED_IN_PAIRS(T)
#endif

#define DEFINE_PICK(T)                                                     \
    INLINE T##v pick_near_##T(const T *p, intv wanted, int vectors) {           \
        T##v picked = {0};                                                 \
        RETURN_PICKED_IN_PAIRS(T)                                          \
        const intv lane = vectors > 1 ? wanted & (LANES - 1) : wanted;     \
        UNROLL(8)                                                          \
        for (int at = 0; at < vectors * LANES; at += LANES) {              \
            const T##v more = permute_##T(load_##T(p + at, LANES), lane);  \
            picked = at ? select_##T(wanted >= at, more, picked) : more;   \
        }                                                                  \
        return picked;                                                     \
    }
EACH_FLOAT(DEFINE_PICK)
APPLY(DEFINE_PICK, PASTE(i, LANE_BITS))

// A word is as wide as a lane.
enum { WORD_BYTES = LANE_BITS / 8 };

// Takes apart LANES runs of `count` words each, which lie one after another. Lane i of words[w] is then
// word w of run i. The count is a power of two up to 8.
#define EVEN_WORD(i) (2 * (i))
#define ODD_WORD(i) (2 * (i) + 1)
INLINE void unzip_runs(const intv *runs, int count, intv *words) {
    UNROLLED for (int v = 0; v < count; v++) words[v] = runs[v];
    UNROLLED for (int round = 0; round < __builtin_ctz(count); round++) {
        intv apart[8];
        UNROLLED for (int v = 0; v < count / 2; v++) {
            apart[v] = SHUFFLE(words[2 * v], words[2 * v + 1], EACH_LANE(EVEN_WORD));
            apart[v + count / 2] = SHUFFLE(words[2 * v], words[2 * v + 1], EACH_LANE(ODD_WORD));
        }
        UNROLLED for (int v = 0; v < count; v++) words[v] = apart[v];
    }
}

// Puts a vector where single lanes can be loaded from it, which is quicker than extracting them.
INLINE void spill(int_lane lanes[LANES], intv v) {
    __builtin_memcpy(lanes, &v, sizeof v);
    __asm__("" : "+m"(*(int_lane(*)[LANES])lanes));
}

// Element number `index` of each lane's run.
#define IN_RUN(T, words, index) \
    T##_of_bits((intv)((uintv)(words)[(index) * sizeof(T) / WORD_BYTES] >> (index) * sizeof(T) % WORD_BYTES * 8))
#define DEFINE_OF_BITS(bits)                                                          \
    INLINE i##bits##v i##bits##_of_bits(intv v) { return wrap_i##bits(v); }           \
    INLINE u##bits##v u##bits##_of_bits(intv v) { return wrap_u##bits((u##bits##v)v); }
EACH_NARROW_WIDTH(DEFINE_OF_BITS)
#define b8_of_bits(v) (wrap_u8(v) != 0)
#define f16_of_bits BITS_AS_f16
#define f32_of_bits BITS_AS_f32
#define f64_of_bits BITS_AS_f64
#if LANE_BITS == 32
#define i32_of_bits(v) (v)
#define u32_of_bits(v) ((u32v)(v))
#else
#define i64_of_bits(v) (v)
#define u64_of_bits(v) ((u64v)(v))
#endif
