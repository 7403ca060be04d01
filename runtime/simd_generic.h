// The SIMD layer in portable C: 128-bit vectors, which the compiler maps to what the CPU has.
#pragma once

#define VECTOR_BYTES 16
#include "simd_types.h"
#include "simd_128.h"
#include "simd_portable.h"
