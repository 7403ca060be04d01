// The part of the SIMD layer that every target shares. For each type T that fits the lane:
//
//   load_T(p, n), store_T(p, v, n)   the first n lanes, touching no other byte; the rest load as 0
//   splat_T(value), broadcast_T(p)   one value in every lane
//   select_T(mask, yes, no)          first_lanes_T(v, n, rest)
//   maximum_T, minimum_T             pass on a NaN in either operand
//   permute_T(v, indices)            transpose_T(rows)
//   any_lane(mask)
//
// Before including this, a target defines read_part and write_part, which move the first `count`
// bytes of a vector of `size` bytes, and unpack_iN, unpack_uN and pack_N for narrow integers.
// With a NATIVE_ macro it says that it has also replaced one of the portable groups below.
#pragma once

#include "simd_integer.h"
#include "simd_float.h"
#include "simd_memory.h"
#include "simd_shuffle.h"
