/* Runs a workload that is described by tables. cffi reads this file too, less its directives. */
#ifndef SK_RUNNER_H
#define SK_RUNNER_H

#include "fault.h"
#include "thread_pool.h"

typedef enum { SK_INPUT, SK_OUTPUT, SK_CONSTANT, SK_ARENA, SK_FAULT, SK_POINTER, SK_COUNTER } sk_space;

/* Where a buffer is: the index of an input, output or constant, or a byte of the arena. A call has one
   SK_FAULT, in which kernels report a check that fails. An SK_POINTER is a variable that steps set to a
   buffer or a part of one. An SK_COUNTER is the int64_t turn of the loop at that depth. */
typedef struct {
    int64_t space; /* an sk_space */
    size_t position;
} sk_slot;

typedef struct {
    sk_task task;
    int64_t tasks;
} sk_phase;

/* What a step does. Each comment lists the step's slots, and after a semicolon its numbers. Offsets and
   strides are in bytes. */
typedef enum {
    SK_KERNEL, /* the kernel's buffers */
    SK_REPEAT, /* counter: starts a loop */
    SK_END,    /* counter; turns, first step: goes back, unless this was the last turn */
    SK_SWAP,   /* two pointers */
    SK_POINT,  /* pointer, base, starts; offset, then each start's greatest value and stride */
    SK_COPY    /* target, source; bytes, then each axis's length and two strides */
} sk_action;

/* How many of the program's phases, slots and numbers are the step's, and where those start. */
typedef struct {
    int64_t phases, slots, numbers;
    int64_t first_phase, first_slot, first_number;
    int64_t action; /* an sk_action */
} sk_step;

typedef struct {
    size_t bytes, alignment;
} sk_argument;

/* Every member here and in the tables takes eight bytes, so that binding.h can treat them as words. */
typedef struct {
    int64_t inputs, outputs, step_count, threads, pointers, counters;
    const sk_argument *arguments; /* inputs, then outputs */
    const sk_step *steps;
    const sk_phase *phases;
    const sk_slot *slots;
    const int64_t *numbers;
    void *const *constants;
    size_t arena_bytes, scratch_bytes; /* multiples of 64 */
} sk_program;

/* Returns 0, or with nothing run: 1 for a misaligned argument, 2 when out of memory.
   Returns 3 if a check failed; the outputs are then unspecified. */
int sk_run(sk_program *program, void *const *arguments);

/* The same for outputs that the user gave: also returns 1 if one overlaps another argument.
   If a check fails, they are left as they were. */
int sk_run_into(sk_program *program, void *const *arguments);

/* Like sk_run, or sk_run_into if `is_given`, but returns 4 after some 50 ms in a loop, and leaves
   the call in `*paused`, which starts as NULL. Call it again alike to go on, or else sk_abandon,
   which leaves given outputs as they were. */
int sk_run_awhile(sk_program *program, void *const *arguments, int is_given, void **paused);
void sk_abandon(void **paused);

/* How many turns a paused call has taken, of all its loops together. */
int64_t sk_turns_taken(void **paused);

/* Like sk_run, `repeats` times over, noting the best time of each step. Each loop is cut short after a
   few turns. */
int sk_time_steps(sk_program *program, void *const *arguments, int repeats, double *seconds);

/* What made this thread's last call return 3. */
const sk_fault *sk_last_fault(void);

/* Programs share the memory that calls work in. This frees what was sized for this one. */
void sk_free_workspaces(sk_program *program);

#endif
