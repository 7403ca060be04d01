/* How a kernel fails a call. cffi reads this file too, less its directives. */
#ifndef SK_FAULT_H
#define SK_FAULT_H

#include <stdint.h>

/* The first check that failed. `failure` is NULL until one has. Then it is the name of a Python
   error class, a space, and a message that may have places for the two numbers. */
typedef struct {
    const char *failure;
    int64_t value, length;
} sk_fault;

#endif
