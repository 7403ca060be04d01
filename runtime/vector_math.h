// Transcendental functions, division and shifts. Include it after the target's SIMD header.
//
// Each function is name_f32 and name_f64, and is within 4 ulp with or without FMA. Both widths come
// from one text, which math_functions.h explains. tests/simd/accuracy.py measures them.
#pragma once

#include "simd_division.h"

#if LANE_BITS >= 32
#include "math_coefficients.h"
#include "math_huge_angles.h"

#define T(name) name##_f32
#define BY_WIDTH(narrow, wide) narrow
#include "math_functions.h"
#undef T
#undef BY_WIDTH
#endif

#if LANE_BITS == 64
#define T(name) name##_f64
#define BY_WIDTH(narrow, wide) wide
#include "math_functions.h"
#undef T
#undef BY_WIDTH
#endif
