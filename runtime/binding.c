/* Runs the instructions that binding.h describes. */
#include "binding.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

typedef __int128 whole;
typedef union {
    whole whole;
    double real;
} number;

/* A double of this size has no fraction, so adding it rounds to even. */
static const double NO_FRACTION = 0x1p52;

/* These two set `*result`. They return false if a guard fails, or if the result cannot be held. */
static bool on_wholes(sk_operation operation, whole a, whole b, whole *result) {
    const bool is_short = a == (int64_t)a && b == (int64_t)b;
    switch (operation) {
    case SK_ADD: return !__builtin_add_overflow(a, b, result);
    case SK_SUBTRACT: return !__builtin_sub_overflow(a, b, result);
    case SK_MULTIPLY: {
        /* Not every compiler's library has the built-in check at this width. */
        if (!is_short && __builtin_fabs((double)a * (double)b) > 0x1p126) return false;
        *result = a * b;
        return true;
    }
    case SK_QUOTIENT:
    case SK_REMAINDER: {
        if (b == 0) return false;
        /* Dividing in 64 bits is several times quicker. */
        const whole truncated = is_short && b != -1 ? (int64_t)a / (int64_t)b : a / b;
        const whole quotient = truncated - (truncated * b != a && (a < 0) != (b < 0));
        *result = operation == SK_QUOTIENT ? quotient : a - quotient * b;
        return true;
    }
    case SK_MIN: *result = b < a ? b : a; return true;
    case SK_MAX: *result = b > a ? b : a; return true;
    case SK_BIT_LENGTH:
        for (*result = 0; a != 0; a /= 2) ++*result;
        return true;
    case SK_POWER_OF_TWO: *result = (whole)1 << (a & 63); return a >= 0 && a < 64;
    case SK_LESS: return a < b;
    case SK_AT_MOST: return a <= b;
    case SK_EQUAL: return a == b;
    default: return a != b;
    }
}

static bool on_reals(sk_operation operation, double a, double b, double *result) {
    switch (operation) {
    case SK_ADD: *result = a + b; return true;
    case SK_SUBTRACT: *result = a - b; return true;
    case SK_MULTIPLY: *result = a * b; return true;
    case SK_DIVIDE: *result = a / b; return b != 0;
    case SK_MIN: *result = b < a ? b : a; return true;
    case SK_MAX: *result = b > a ? b : a; return true;
    case SK_LESS: return a < b;
    case SK_AT_MOST: return a <= b;
    case SK_EQUAL: return a == b;
    default: return a != b;
    }
}

static bool compute(const sk_instruction *step, const int64_t *lengths, number *registers, number *result) {
    switch (step->operation) {
    case SK_LENGTH: result->whole = lengths[step->a]; return true;
    case SK_CONSTANT_NUMBER:
        if (step->is_real) memcpy(&result->real, &step->b, sizeof(double));
        else result->whole = step->a * ((whole)1 << 64) + (uint64_t)step->b;
        return true;
    case SK_REAL: result->real = (double)registers[step->a].whole; return true;
    case SK_FLOOR:
    case SK_ROUND: {
        const double real = registers[step->a].real, shift = real < 0 ? -NO_FRACTION : NO_FRACTION;
        if (!(real > -NO_FRACTION && real < NO_FRACTION)) return false;
        const double nearest = (real + shift) - shift;
        result->whole = (int64_t)nearest - (step->operation == SK_FLOOR && nearest > real);
        return true;
    }
    default: {
        const number *a = &registers[step->a], *b = &registers[step->b];
        if (step->is_real) return on_reals(step->operation, a->real, b->real, &result->real);
        return on_wholes(step->operation, a->whole, b->whole, &result->whole);
    }
    }
}

static bool store(const sk_instruction *step, const number *registers, int64_t *words) {
    if (step->operation == SK_STORE_FLOAT) {
        const float real = (float)registers[step->a].real;
        memcpy((char *)words + step->b * sizeof real, &real, sizeof real);
        return true;
    }
    int64_t *word = &words[step->b];
    if (step->operation == SK_STORE_ADDRESS) {
        *word = (int64_t)(intptr_t)&words[step->a];
    } else if (step->is_real) {
        memcpy(word, &registers[step->a].real, sizeof(double));
    } else {
        *word = (int64_t)registers[step->a].whole;
        return *word == registers[step->a].whole;
    }
    return true;
}

sk_program *sk_bind(const sk_image *image, const int64_t *lengths) {
    const sk_instruction *step = image->instructions, *const end = step + image->instruction_count;
    number *const registers = malloc(image->instruction_count * sizeof(number)), *result = registers;
    bool holds = registers != NULL;
    for (; holds && step < end && step->operation < SK_STORE; step++)
        holds = compute(step, lengths, registers, result++);

    int64_t *words = holds ? malloc(image->word_count * sizeof(int64_t)) : NULL;
    if (words) memcpy(words, image->words, image->word_count * sizeof(int64_t));
    for (; words && step < end; step++)
        if (!store(step, registers, words)) {
            free(words);
            words = NULL;
        }
    free(registers);
    return (sk_program *)words;
}

void sk_unbind(sk_program *program) {
    sk_free_workspaces(program);
    free(program);
}
