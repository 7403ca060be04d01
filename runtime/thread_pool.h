/* The threads that every workload in the process shares. */
#ifndef SK_THREAD_POOL_H
#define SK_THREAD_POOL_H

#include <stddef.h>
#include <stdint.h>

#define SK_MAX_THREADS 1024

typedef void (*sk_task)(void *const *buffers, void *scratch, int64_t task);

/* The threads of one call. Thread i has the memory at scratch + i * scratch_bytes to itself. */
typedef struct {
    int threads;
    char *scratch;
    size_t scratch_bytes;
} sk_team;

/* Grows the pool to `threads`, the caller included, as far as the system allows, and returns how
 * many of them there are. Nothing else here allocates. A forked child starts with no workers. */
int sk_start_threads(int threads);

/* Runs tasks 0 to tasks-1 on the caller and on any workers that are free, and waits for them. */
void sk_run_tasks(const sk_team *team, sk_task task, void *const *buffers, int64_t tasks);

/* A monotonic clock. */
int64_t sk_nanoseconds(void);

#endif
