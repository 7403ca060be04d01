// The functions of one float width. vector_math.h includes this once for each, after defining:
//
//   T(name)                  name_f32 or name_f64
//   BY_WIDTH(narrow, wide)   the first for float32, and the second for float64
//
// So `realv T(sin)(realv x)` in the files below is both sin_f32 and sin_f64. They have no include
// guards for that reason.

#define real BY_WIDTH(f32, f64)
#define realv BY_WIDTH(f32v, f64v)
#define condition T(condition)
// A float's bits, signed and unsigned.
#define signed_bits BY_WIDTH(f32_bits, f64_bits)
#define real_bits T(unsigned_bits)
typedef BY_WIDTH(u32, u64) real_bits VECTOR(sizeof(realv));

// A constant in every lane.
#define K(value) ((real)(value) - (realv){0})
// P(x) for the coefficients of that name in math_coefficients.h.
#define POLYNOMIAL(name, x) T(polynomial)(x, T(name), sizeof T(name) / sizeof(real))

#define FLOAT_BITS BY_WIDTH(32, 64)
#define FRACTION_BITS BY_WIDTH(23, 52)
#define EXPONENT_BIAS BY_WIDTH(127, 1023)
// Adding this rounds a float to a whole number, which it leaves in the low bits.
#define WHOLE BY_WIDTH(0x1.8p23f, 0x1.8p52)
// The same, but what it leaves there is an exponent.
#define ROUNDER (WHOLE + EXPONENT_BIAS)

#define ROOT_HALF 0.7071067811865476
#define LOG2_E 1.4426950408889634
#define LN2 0.6931471805599453
// ln 2 in two parts. The first is short, so that its product with an exponent is exact.
#define LN2_HIGH BY_WIDTH(0x1.62e4p-1f, 0x1.62e42fefa38p-1)
#define LN2_LOW BY_WIDTH(1.4286068e-6f, 0x1.ef35793c7673p-45)

#include "math_conditions.h"
#include "math_basics.h"
#include "math_exponentials.h"
#include "math_logarithms.h"
#include "math_powers.h"
#include "math_trigonometry.h"

#undef real
#undef realv
#undef signed_bits
#undef real_bits
#undef condition
#undef K
