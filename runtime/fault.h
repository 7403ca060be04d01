/* How a kernel fails a call. cffi reads this file too, less its directives. */
#ifndef SK_FAULT_H
#define SK_FAULT_H

#include <stdint.h>

/* The first index that was found out of range. `op` is NULL until there is one. */
typedef struct {
    const char *op;
    int64_t index, length;
} sk_fault;

#endif
