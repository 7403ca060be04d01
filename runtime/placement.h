/* Keeps workers off the caller's CPU. Linux likes to wake a thread beside its waker, and can then
 * leave the two sharing one CPU for hundreds of milliseconds. A worker's affinity is narrowed only
 * for as long as it takes to move, so nothing stays pinned. Needs _GNU_SOURCE. */
#ifndef SK_PLACEMENT_H
#define SK_PLACEMENT_H

#include <stdbool.h>

#ifdef __linux__
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef struct {
    pid_t thread;
    bool narrowed;
    cpu_set_t allowed;
} placement;

static inline int current_cpu(void) { return sched_getcpu(); }

static inline void adopt_placement(placement *own) {
    own->thread = (pid_t)syscall(SYS_gettid);
    own->narrowed = false;
}

/* Keeps a thread off `cpu`, unless there are too few CPUs for `threads` to stay apart. */
static inline void avoid_cpu(placement *place, int cpu, int threads) {
    if (cpu < 0 || sched_getaffinity(place->thread, sizeof(cpu_set_t), &place->allowed) != 0) return;
    if (!CPU_ISSET(cpu, &place->allowed) || CPU_COUNT(&place->allowed) < threads) return;
    cpu_set_t others = place->allowed;
    CPU_CLR(cpu, &others);
    place->narrowed = sched_setaffinity(place->thread, sizeof(cpu_set_t), &others) == 0;
}

static inline void allow_every_cpu(placement *place) {
    if (place->narrowed) sched_setaffinity(place->thread, sizeof(cpu_set_t), &place->allowed);
    place->narrowed = false;
}

#else
typedef bool placement;
static inline int current_cpu(void) { return -1; }
static inline void adopt_placement(placement *own) {}
static inline void avoid_cpu(placement *place, int cpu, int threads) {}
static inline void allow_every_cpu(placement *place) {}
#endif

#endif
