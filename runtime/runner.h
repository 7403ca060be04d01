/* Runs a workload that is described by tables. cffi reads this file too, less its directives. */
#ifndef SK_RUNNER_H
#define SK_RUNNER_H

#include "fault.h"
#include "thread_pool.h"

typedef enum { SK_INPUT, SK_OUTPUT, SK_CONSTANT, SK_ARENA, SK_FAULT } sk_space;

/* Where a buffer is: the index of an input, output or constant, or a byte of the arena.
   A call has one SK_FAULT, in which kernels report a check that fails. */
typedef struct {
    sk_space space;
    size_t position;
} sk_slot;

typedef struct {
    sk_task task;
    int64_t tasks;
} sk_phase;

/* One kernel's turn. The steps take their phases and slots from the program's lists in order. */
typedef struct {
    int phases, slots;
} sk_step;

typedef struct {
    size_t bytes, alignment;
} sk_argument;

typedef struct {
    int inputs, outputs, step_count, threads;
    const sk_argument *arguments; /* inputs, then outputs */
    const sk_step *steps;
    const sk_phase *phases;
    const sk_slot *slots;
    void *const *constants;
    size_t arena_bytes, scratch_bytes; /* multiples of 64 */
} sk_program;

/* Returns 0, or with nothing run: 1 for a misaligned argument, 2 when out of memory.
   Returns 3 if a check failed; the outputs are then unspecified. */
int sk_run(sk_program *program, void *const *arguments);

/* The same for outputs that the user gave: also returns 1 if one overlaps another argument.
   If a check fails, they are left as they were. */
int sk_run_into(sk_program *program, void *const *arguments);

/* Like sk_run, `repeats` times over, noting the best time of each step. */
int sk_time_steps(sk_program *program, void *const *arguments, int repeats, double *seconds);

/* What made this thread's last call return 3. */
const sk_fault *sk_last_fault(void);

/* Programs share the memory that calls work in. This frees what was sized for this one. */
void sk_free_workspaces(sk_program *program);

#endif
