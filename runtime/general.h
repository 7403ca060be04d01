/* What the operations of the general filter kernel share with general.c, which calls them. */
#ifndef SKETCH_GENERAL_H
#define SKETCH_GENERAL_H

/* Where an operation finds an operand, or puts its result. */
struct slot {
    char *start;
    int64_t width;  /* an element's bytes in a plane, and 0 for memory that serves every chunk */
    int64_t varies; /* 0 for a number, which is one vector that is read again and again */
};

/* One scalar function of a formula, or a few as one. Its result and its operands are the numbers of slots. */
struct operation {
    int32_t function, result, operands[6];
};

/* Applies an operation to `count` elements from `first` on, and to the rest of the last vector.
   Returns whether it is a test that has found an element which only a planned kernel may take. */
typedef int operate(const struct slot *slots, const struct operation *op, int64_t first, int64_t count);

INLINE void *chunk_of(struct slot slot, int64_t first) { return slot.start + first * slot.width; }

#endif
