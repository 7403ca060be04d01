#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "runner.h"

#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { DONE, BAD_ADDRESS, NO_MEMORY, OUT_OF_RANGE };
enum { PAGE_BYTES = 4096, HUGE_PAGE_BYTES = 2 << 20 };
enum { SPARES = 16, HEAD_BYTES = 64 };

/* What lies ahead of a call's intermediates and scratch memory. */
typedef struct {
    size_t bytes;
    const sk_program *made_for;
} workspace;

/* Left by earlier calls of any program, with their pages still mapped. They change hands without
   a lock, so a fork cannot leave one held. */
static workspace *spares[SPARES];

static void *allocate(size_t bytes) {
    const bool huge = bytes >= HUGE_PAGE_BYTES / 2;
    if (huge) bytes = (bytes + HUGE_PAGE_BYTES - 1) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
    void *memory;
    if (posix_memalign(&memory, huge ? HUGE_PAGE_BYTES : PAGE_BYTES, bytes) != 0) return NULL;
#ifdef MADV_HUGEPAGE
    if (huge) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
    return memory;
}

static workspace *take_spare(int place) { return __atomic_exchange_n(&spares[place], NULL, __ATOMIC_ACQUIRE); }

static void leave_spare(workspace *spare) {
    for (int i = 0; i < SPARES && spare; i++) spare = __atomic_exchange_n(&spares[i], spare, __ATOMIC_ACQ_REL);
    free(spare);
}

/* One that is too small is replaced, so there are no more of them than calls have run at once. */
static workspace *take_workspace(const sk_program *program) {
    const size_t bytes = program->arena_bytes + program->threads * program->scratch_bytes;
    workspace *found = NULL;
    for (int i = 0; i < SPARES && !found; i++) found = take_spare(i);
    if (found && found->bytes >= bytes) return found;
    free(found);
    if ((found = allocate(HEAD_BYTES + bytes))) *found = (workspace){bytes, program};
    return found;
}

void sk_free_workspaces(sk_program *program) {
    workspace *taken[SPARES];
    for (int i = 0; i < SPARES; i++) taken[i] = take_spare(i);
    for (int i = 0; i < SPARES; i++)
        if (taken[i] && taken[i]->made_for == program) free(taken[i]);
        else leave_spare(taken[i]);
}

static _Thread_local sk_fault last_fault;

const sk_fault *sk_last_fault(void) { return &last_fault; }

static void *locate(const sk_program *program, sk_slot slot, void *const *arguments, char *arena,
                    sk_fault *fault) {
    switch (slot.space) {
    case SK_INPUT: return arguments[slot.position];
    case SK_OUTPUT: return arguments[program->inputs + slot.position];
    case SK_CONSTANT: return program->constants[slot.position];
    case SK_FAULT: return fault;
    default: return arena + slot.position;
    }
}

static void run_steps(const sk_program *program, void *const *arguments, char *memory,
                      sk_fault *fault, double *best_seconds) {
    const sk_team team = {sk_start_threads(program->threads), memory + program->arena_bytes,
                          program->scratch_bytes};
    const sk_phase *phase = program->phases;
    const sk_slot *slot = program->slots;
    for (int index = 0; index < program->step_count; index++) {
        const sk_step step = program->steps[index];
        void *buffers[step.slots + 1];
        for (int i = 0; i < step.slots; i++)
            buffers[i] = locate(program, *slot++, arguments, memory, fault);

        const int64_t start = best_seconds ? sk_nanoseconds() : 0;
        for (int i = 0; i < step.phases; i++, phase++)
            sk_run_tasks(&team, phase->task, buffers, phase->tasks);
        if (best_seconds) {
            const double seconds = (double)(sk_nanoseconds() - start) * 1e-9;
            if (seconds < best_seconds[index]) best_seconds[index] = seconds;
        }
    }
}

static int run(sk_program *program, void *const *arguments, int repeats, double *best_seconds) {
    for (int i = 0; i < program->inputs + program->outputs; i++) {
        const sk_argument argument = program->arguments[i];
        if (argument.bytes && (uintptr_t)arguments[i] & (argument.alignment - 1)) return BAD_ADDRESS;
    }
    workspace *const held = take_workspace(program);
    if (!held) return NO_MEMORY;
    sk_fault fault = {0};
    while (repeats-- > 0) run_steps(program, arguments, (char *)held + HEAD_BYTES, &fault, best_seconds);
    leave_spare(held);
    if (!fault.op) return DONE;
    last_fault = fault;
    return OUT_OF_RANGE;
}

int sk_run(sk_program *program, void *const *arguments) { return run(program, arguments, 1, NULL); }

int sk_run_into(sk_program *program, void *const *arguments) {
    for (int output = program->inputs; output < program->inputs + program->outputs; output++) {
        const uintptr_t begin = (uintptr_t)arguments[output];
        const uintptr_t end = begin + program->arguments[output].bytes;
        for (int other = 0; other < output && begin < end; other++) {
            const uintptr_t other_begin = (uintptr_t)arguments[other];
            const uintptr_t other_end = other_begin + program->arguments[other].bytes;
            if (other_begin < other_end && other_begin < end && begin < other_end)
                return BAD_ADDRESS;
        }
    }
    return run(program, arguments, 1, NULL);
}

int sk_time_steps(sk_program *program, void *const *arguments, int repeats, double *seconds) {
    for (int index = 0; index < program->step_count; index++) seconds[index] = __builtin_inf();
    return run(program, arguments, repeats, seconds);
}
