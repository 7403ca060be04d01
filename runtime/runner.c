#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "runner.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { DONE, BAD_ADDRESS, NO_MEMORY, CHECK_FAILED };
enum { LINE_BYTES = 64, PAGE_BYTES = 4096, HUGE_PAGE_BYTES = 2 << 20 };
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
static workspace *take_workspace(const sk_program *program, size_t bytes) {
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
        } else if (fault->failure) {
            return;
        }
    }
}

/* Marks the output arguments that some step writes before the last check has passed. */
static void mark_early_outputs(const sk_program *program, bool *is_early) {
    const sk_slot *end = program->slots, *after_checks = end;
    for (int index = 0; index < program->step_count; index++) {
        const sk_slot *slot = end;
        for (end += program->steps[index].slots; slot < end; slot++)
            if (slot->space == SK_FAULT) after_checks = end;
    }
    for (const sk_slot *slot = program->slots; slot < after_checks; slot++)
        if (slot->space == SK_OUTPUT) is_early[program->inputs + slot->position] = true;
}

static size_t in_whole_lines(size_t bytes) { return (bytes + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES; }

/* If it `spares_outputs`, the early ones are computed in the workspace, and copied once all is well. */
static int run(sk_program *program, void *const *arguments, bool spares_outputs, int repeats,
               double *best_seconds) {
    const int count = program->inputs + program->outputs;
    const size_t own_bytes = program->arena_bytes + program->threads * program->scratch_bytes;
    bool is_early[count + 1];
    memset(is_early, 0, sizeof is_early);
    if (spares_outputs) mark_early_outputs(program, is_early);
    size_t bytes = own_bytes;
    for (int i = 0; i < count; i++) {
        const sk_argument argument = program->arguments[i];
        if (argument.bytes && (uintptr_t)arguments[i] & (argument.alignment - 1)) return BAD_ADDRESS;
        if (is_early[i]) bytes += in_whole_lines(argument.bytes);
    }
    workspace *const held = take_workspace(program, bytes);
    if (!held) return NO_MEMORY;

    char *const memory = (char *)held + HEAD_BYTES, *aside = memory + own_bytes;
    void *places[count + 1];
    for (int i = 0; i < count; i++) {
        places[i] = is_early[i] ? aside : arguments[i];
        if (is_early[i]) aside += in_whole_lines(program->arguments[i].bytes);
    }
    sk_fault fault = {0};
    while (repeats-- > 0) run_steps(program, places, memory, &fault, best_seconds);
    for (int i = 0; i < count && !fault.failure; i++)
        if (is_early[i]) memcpy(arguments[i], places[i], program->arguments[i].bytes);
    leave_spare(held);
    if (!fault.failure) return DONE;
    last_fault = fault;
    return CHECK_FAILED;
}

int sk_run(sk_program *program, void *const *arguments) { return run(program, arguments, false, 1, NULL); }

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
    return run(program, arguments, true, 1, NULL);
}

int sk_time_steps(sk_program *program, void *const *arguments, int repeats, double *seconds) {
    for (int index = 0; index < program->step_count; index++) seconds[index] = __builtin_inf();
    return run(program, arguments, false, repeats, seconds);
}
