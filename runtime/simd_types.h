// The types of the SIMD layer. A target's header defines VECTOR_BYTES, and a kernel LANE_BITS.
//
// Every vector in a kernel has LANES lanes. Narrow integers are held extended to the full lane,
// float16 as float32, and bool as a lane of all ones or all zeros. Only float32 in a 64-bit
// kernel does not fill its register.
#pragma once

#include <stddef.h>
#include <stdint.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "sketch needs a little-endian CPU"
#endif

#define INLINE static inline __attribute__((always_inline))
#define OUT_OF_LINE static __attribute__((noinline, unused))
#define VECTOR(bytes) __attribute__((vector_size(bytes)))
#define IS_CONSTANT(value) __builtin_constant_p(value)
#define PASTE(a, b) PASTE_EXPANDED(a, b)
#define PASTE_EXPANDED(a, b) a##b
#ifndef INFINITY
#define INFINITY __builtin_inff()
#endif
#ifndef NAN
#define NAN __builtin_nanf("")
#endif

#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define UNROLLED _Pragma("GCC unroll 64")
// Naming the operand once keeps nested shuffles from growing exponentially.
#define SHUFFLE(a, b, ...)                                                                    \
    ({                                                                                        \
        __auto_type shuffled = (a);                                                           \
        typedef __typeof__((shuffled < (__typeof__(shuffled)){0})[0]) shuffle_index;          \
        __builtin_shuffle(shuffled, b, (shuffle_index VECTOR(sizeof shuffled)){__VA_ARGS__}); \
    })
#endif

// LANES is a bare number, so that it can be pasted into a name.
#if LANE_BITS != 8 && LANE_BITS != 16 && LANE_BITS != 32 && LANE_BITS != 64
#error "define LANE_BITS as 8, 16, 32 or 64 before including the SIMD layer"
#elif VECTOR_BYTES * 8 / LANE_BITS == 64
#define LANES 64
#elif VECTOR_BYTES * 8 / LANE_BITS == 32
#define LANES 32
#elif VECTOR_BYTES * 8 / LANE_BITS == 16
#define LANES 16
#elif VECTOR_BYTES * 8 / LANE_BITS == 8
#define LANES 8
#elif VECTOR_BYTES * 8 / LANE_BITS == 4
#define LANES 4
#else
#define LANES 2
#endif

// EACH_LANE(F) is F(0), F(1), ... F(LANES - 1).
#define EACH_LANE(F) PASTE(EACH_OF_, LANES)(F, 0)
#define EACH_OF_2(F, i) F(i), F(i + 1)
#define EACH_OF_4(F, i) EACH_OF_2(F, i), EACH_OF_2(F, i + 2)
#define EACH_OF_8(F, i) EACH_OF_4(F, i), EACH_OF_4(F, i + 4)
#define EACH_OF_16(F, i) EACH_OF_8(F, i), EACH_OF_8(F, i + 8)
#define EACH_OF_32(F, i) EACH_OF_16(F, i), EACH_OF_16(F, i + 16)
#define EACH_OF_64(F, i) EACH_OF_32(F, i), EACH_OF_32(F, i + 32)
#define ITSELF(i) (i)

typedef uint8_t b8;
typedef int8_t i8;
typedef uint8_t u8;
typedef int16_t i16;
typedef uint16_t u16;
typedef int32_t i32;
typedef uint32_t u32;
typedef int64_t i64;
typedef uint64_t u64;
typedef uint16_t f16;
typedef float f32;
typedef double f64;

typedef PASTE(i, LANE_BITS) int_lane;
typedef PASTE(u, LANE_BITS) uint_lane;
typedef int_lane intv VECTOR(VECTOR_BYTES);
typedef uint_lane uintv VECTOR(VECTOR_BYTES);
typedef intv b8v;

// EACH_NARROW_WIDTH(X) is X(bits) for the integers narrower than the lane; EACH_WIDTH adds its own.
// A narrow unsigned value also fits a signed lane, whose instructions are cheaper.
#if LANE_BITS == 8
typedef intv i8v;
typedef uintv u8v;
#define EACH_NARROW_WIDTH(X)
#elif LANE_BITS == 16
typedef intv i8v, u8v, i16v;
typedef uintv u16v;
#define EACH_NARROW_WIDTH(X) X(8)
#elif LANE_BITS == 32
typedef intv i8v, u8v, i16v, u16v, i32v;
typedef uintv u32v;
#define EACH_NARROW_WIDTH(X) X(8) X(16)
#else
typedef intv i8v, u8v, i16v, u16v, i32v, u32v, i64v;
typedef uintv u64v;
#define EACH_NARROW_WIDTH(X) X(8) X(16) X(32)
#endif
#define EACH_WIDTH(X) EACH_NARROW_WIDTH(X) APPLY(X, LANE_BITS)
#define APPLY(X, argument) X(argument)

// f32_bits and f64_bits hold a float's bits, or the result of comparing floats.
#if LANE_BITS >= 32
typedef f32 f32v VECTOR(LANES * 4);
typedef i32 f32_bits VECTOR(LANES * 4);
typedef f32v f16v;
#endif
#if LANE_BITS == 64
typedef f64 f64v VECTOR(VECTOR_BYTES);
typedef intv f64_bits;
#define CONVERT_BITS(v, type) __builtin_convertvector(v, type)
#define EACH_FLOAT(X) X(f32) X(f64)
#else
#define CONVERT_BITS(v, type) ((type)(v))
#if LANE_BITS == 32
#define EACH_FLOAT(X) X(f32)
#else
#define EACH_FLOAT(X)
#endif
#endif

// A comparison, as a bool vector.
#define to_bool(comparison) CONVERT_BITS(comparison, b8v)
// Converts to the integer type T. All integers fill the lane, so only the wrapping is left to do.
#define AS_INTEGER(T, x) ((T##v)(x))

// packedN holds LANES elements of N bits as they lie in memory, at the start of a register.
#define PACKED_BYTES(bits) (LANES * bits / 8 < 16 ? 16 : LANES * bits / 8)
#define DEFINE_PACKED(bits) typedef u##bits packed##bits VECTOR(PACKED_BYTES(bits));
EACH_WIDTH(DEFINE_PACKED)

// 128 bits, the unit that every instruction set shuffles cheaply.
typedef u8 block8 VECTOR(16);
typedef u16 block16 VECTOR(16);
typedef u32 block32 VECTOR(16);
typedef u64 block64 VECTOR(16);

// The object of this type at p, however p is aligned.
#define UNALIGNED(type, p) \
    (((struct __attribute__((packed, may_alias)) { type value; } *)(p))->value)

#define BLEND(mask, yes, no) (((mask) & (yes)) | (~(mask) & (no)))

// LLVM (seen in 22.1) picks the wrong truth table when it merges a select into a vpternlog that
// reads memory. Hiding where a select's operands come from keeps the two apart.
#if defined __clang__ && defined __AVX512F__
#define HIDE_ORIGINS(a, b) ({ if (sizeof a >= 16) __asm__("" : "+v"(a), "+v"(b)); })
#else
#define HIDE_ORIGINS(a, b)
#endif

INLINE intv lane_numbers(void) { return (intv){EACH_LANE(ITSELF)}; }
