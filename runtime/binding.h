/* Makes the program for one shape out of that for a class of shapes. cffi reads this file too. */
#ifndef SK_BINDING_H
#define SK_BINDING_H

#include "runner.h"

/* Each instruction has a register, which holds an integer of 128 bits or a double. Its operands a and b
   are earlier registers unless a comment says otherwise. The arithmetic is Python's. */
typedef enum {
    SK_LENGTH,   /* the length at position a */
    SK_CONSTANT_NUMBER, /* the integer with the halves a and b, or the double with the bits of b */
    SK_ADD, SK_SUBTRACT, SK_MULTIPLY, SK_DIVIDE, SK_QUOTIENT, SK_REMAINDER, SK_MIN, SK_MAX,
    SK_REAL, SK_FLOOR, SK_ROUND, SK_BIT_LENGTH, SK_POWER_OF_TWO,
    /* Guards, which have to hold. */
    SK_LESS, SK_AT_MOST, SK_EQUAL, SK_UNEQUAL,
    /* These come last, and change the program. They set word b to register a, half-word b to that as a
       float, and word b to the address of word a. */
    SK_STORE, SK_STORE_FLOAT, SK_STORE_ADDRESS
} sk_operation;

typedef struct {
    int64_t operation, is_real, a, b;
} sk_instruction;

/* `words` are an sk_program and all its tables, as they are for one shape of the class. */
typedef struct {
    const int64_t *words;
    const sk_instruction *instructions;
    int64_t word_count, instruction_count;
} sk_image;

/* Returns the program for these lengths. It is NULL if they are outside the class, or there is no memory. */
sk_program *sk_bind(const sk_image *image, const int64_t *lengths);
void sk_unbind(sk_program *program);

#endif
