/* A user's program, with two exported libraries. The linker sends their allocations here. */
#include <stdio.h>
#include <stdlib.h>

#include "one/one.h"
#include "two/two.h"

static int running;

#define FORBID_WHILE_RUNNING(name)                                       \
    long __real_##name(long, long, long, long, long, long);              \
    long __wrap_##name(long a, long b, long c, long d, long e, long f) { \
        if (running) abort();                                            \
        return __real_##name(a, b, c, d, e, f);                          \
    }

FORBID_WHILE_RUNNING(malloc)
FORBID_WHILE_RUNNING(calloc)
FORBID_WHILE_RUNNING(realloc)
FORBID_WHILE_RUNNING(posix_memalign)
FORBID_WHILE_RUNNING(aligned_alloc)
FORBID_WHILE_RUNNING(mmap)
FORBID_WHILE_RUNNING(pthread_create)

int main(void) {
    static _Alignas(64) char first[ONE_WORKSPACE_BYTES(3)], second[TWO_WORKSPACE_BYTES(8)];
    float x[ONE_IN_X_BYTES / sizeof(float)], y[64], z[64];
    for (int i = 0; i < 64; i++) x[i] = (float)i;
    if (one_start(3) != 3 || two_start(2) != 2) return 1;

    running = 1;
    one_run(x, y, first, 3);
    two_run(y, z, second, 8);
    running = 0;

    for (int i = 0; i < 64; i++)
        if (z[i] != x[i] + 3) return 1;
    puts("right");
    return 0;
}
