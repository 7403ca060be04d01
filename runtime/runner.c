/* Runs a program's steps in order, in memory that calls reuse. runner.h describes each function. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "runner.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { DONE, BAD_ADDRESS, NO_MEMORY, CHECK_FAILED, PAUSED };
enum { LINE_BYTES = 64, PAGE_BYTES = 4096, HUGE_PAGE_BYTES = 2 << 20 };
enum {
    SPARES = 16,                           /* the most workspaces that are kept between calls */
    HEAD_BYTES = 64,                       /* from a workspace's start to its arena */
    NANOSECONDS_BETWEEN_PAUSES = 50000000, /* so that Python can handle signals during a loop */
    TIMED_TURNS = 3,                       /* the turns that sk_time_steps takes of each loop */
};

/* The head of a workspace, which is the block of memory for one call's arena and scratch memory. */
typedef struct {
    size_t bytes;
    const sk_program *made_for;
} workspace;

/* Workspaces that earlier calls of any program have left, with their pages still mapped. They change
   hands without a lock, so a fork cannot leave one held. */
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

/* Returns a spare workspace, or a new one. A spare that is too small is freed, so there are never more
   of them than calls have run at once. */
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

/* All that a call needs to go on after a pause. It lies in its workspace, after the arena, the
   scratch memory and the outputs that are set aside. */
typedef struct {
    const sk_program *program;
    workspace *held;
    char *arena;
    sk_fault fault;
    int next_step, open_loops;
    int64_t turns_taken;
    /* The inputs, the outputs and the pointers, and after those the counters. */
    void **arguments, **pointers;
    int64_t *counters;
} call_state;

static void *locate(call_state *call, sk_slot slot) {
    switch (slot.space) {
    case SK_INPUT: return call->arguments[slot.position];
    case SK_OUTPUT: return call->arguments[call->program->inputs + slot.position];
    case SK_CONSTANT: return call->program->constants[slot.position];
    case SK_FAULT: return &call->fault;
    case SK_POINTER: return call->pointers[slot.position];
    case SK_COUNTER: return &call->counters[slot.position];
    default: return call->arena + slot.position;
    }
}

/* Returns the address at which a part of an array starts, with each of its `starts` clamped. */
static char *corner_of_part(char *base, void *const *starts, int count, const int64_t *numbers) {
    base += *numbers++;
    for (int i = 0; i < count; i++, numbers += 2) {
        const int64_t start = *(const int64_t *)starts[i], most = numbers[0], stride = numbers[1];
        base += (start < 0 ? 0 : start < most ? start : most) * stride;
    }
    return base;
}

/* Copies runs of `bytes`. `axes` has a length, the target's stride and the source's for each axis. */
static void copy_part(char *target, const char *source, int64_t bytes, const int64_t *axes, int rank) {
    if (rank == 0) {
        memcpy(target, source, bytes);
        return;
    }
    const int64_t length = axes[0], target_stride = axes[1], source_stride = axes[2];
    /* With a constant size, an element of a column is one load and one store. */
    if (rank == 1 && bytes == 8)
        for (int64_t i = 0; i < length; i++) memcpy(target + i * target_stride, source + i * source_stride, 8);
    else if (rank == 1 && bytes == 4)
        for (int64_t i = 0; i < length; i++) memcpy(target + i * target_stride, source + i * source_stride, 4);
    else
        for (int64_t i = 0; i < length; i++)
            copy_part(target + i * target_stride, source + i * source_stride, bytes, axes + 3, rank - 1);
}

static void take_step(call_state *call, const sk_team *team, int64_t most_turns) {
    const sk_program *const program = call->program;
    const sk_step *const step = &program->steps[call->next_step++];
    void *buffers[step->slots + 1];
    for (int i = 0; i < step->slots; i++) buffers[i] = locate(call, program->slots[step->first_slot + i]);
    if (step->action == SK_KERNEL) {
        for (int i = step->first_phase; i < step->first_phase + step->phases; i++)
            sk_run_tasks(team, program->phases[i].task, buffers, program->phases[i].tasks);
        return;
    }

    const sk_slot *const slots = &program->slots[step->first_slot];
    const int64_t *const numbers = &program->numbers[step->first_number];
    switch (step->action) {
    case SK_REPEAT:
        call->counters[slots[0].position] = 0;
        call->open_loops++;
        break;
    case SK_END: {
        const int64_t turns = ++call->counters[slots[0].position];
        call->turns_taken++;
        if (turns < numbers[0] && turns < most_turns) call->next_step = (int)numbers[1];
        else call->open_loops--;
        break;
    }
    case SK_SWAP:
        call->pointers[slots[0].position] = buffers[1];
        call->pointers[slots[1].position] = buffers[0];
        break;
    case SK_POINT:
        call->pointers[slots[0].position] = corner_of_part(buffers[1], &buffers[2], step->slots - 2, numbers);
        break;
    default: copy_part(buffers[0], buffers[1], numbers[0], &numbers[1], step->numbers / 3);
    }
}

static sk_team team_of(const call_state *call) {
    const sk_program *const program = call->program;
    return (sk_team){sk_start_threads(program->threads), call->arena + program->arena_bytes,
                     program->scratch_bytes};
}

/* A clock that is cheap but coarse, since it is read after every step of a loop. */
static int64_t rough_nanoseconds(void) {
#ifdef CLOCK_MONOTONIC_COARSE
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
#else
    return sk_nanoseconds();
#endif
}

/* Returns whether the call is over. It pauses only within a loop. */
static bool take_steps(call_state *call, bool may_pause) {
    const sk_program *const program = call->program;
    const sk_team team = team_of(call);
    const int64_t deadline = may_pause ? rough_nanoseconds() + NANOSECONDS_BETWEEN_PAUSES : 0;
    while (call->next_step < program->step_count && !call->fault.failure) {
        const sk_action action = program->steps[call->next_step].action;
        const bool is_instant = action == SK_SWAP || action == SK_POINT;
        if (may_pause && call->open_loops && !is_instant && rough_nanoseconds() > deadline) return false;
        take_step(call, &team, INT64_MAX);
    }
    return true;
}

/* Marks the output arguments that some step names before the last check has passed, or before the
   last loop, which may be abandoned, has ended. */
static void mark_early_outputs(const sk_program *program, bool *is_early) {
    int safe_from = 0;
    for (int index = 0; index < program->step_count; index++) {
        const sk_step *const step = &program->steps[index];
        const int end = step->first_slot + step->slots;
        for (int i = step->first_slot; i < end; i++)
            if (program->slots[i].space == SK_FAULT || step->action == SK_END) safe_from = end;
    }
    for (int i = 0; i < safe_from; i++)
        if (program->slots[i].space == SK_OUTPUT) is_early[program->inputs + program->slots[i].position] = true;
}

static bool outputs_overlap(const sk_program *program, void *const *arguments) {
    for (int output = program->inputs; output < program->inputs + program->outputs; output++) {
        const uintptr_t begin = (uintptr_t)arguments[output];
        const uintptr_t end = begin + program->arguments[output].bytes;
        for (int other = 0; other < output && begin < end; other++) {
            const uintptr_t other_begin = (uintptr_t)arguments[other];
            const uintptr_t other_end = other_begin + program->arguments[other].bytes;
            if (other_begin < other_end && other_begin < end && begin < other_end) return true;
        }
    }
    return false;
}

static size_t in_whole_lines(size_t bytes) { return (bytes + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES; }

/* Checks the arguments, and sets a call up in a workspace. If the user gave the outputs, those that are
   written before the call is sure to succeed are made in the workspace, and copied at the end. */
static int start_call(const sk_program *program, void *const *arguments, bool is_given, call_state **started) {
    if (is_given && outputs_overlap(program, arguments)) return BAD_ADDRESS;
    const int count = program->inputs + program->outputs;
    const size_t own_bytes = program->arena_bytes + program->threads * program->scratch_bytes;
    bool is_early[count + 1];
    memset(is_early, 0, sizeof is_early);
    if (is_given) mark_early_outputs(program, is_early);
    size_t array_bytes = own_bytes;
    for (int i = 0; i < count; i++) {
        const sk_argument argument = program->arguments[i];
        if (argument.bytes && (uintptr_t)arguments[i] & (argument.alignment - 1)) return BAD_ADDRESS;
        if (is_early[i]) array_bytes += in_whole_lines(argument.bytes);
    }
    const size_t variable_bytes = (count + program->pointers) * sizeof(void *) + program->counters * sizeof(int64_t);
    workspace *const held = take_workspace(program, array_bytes + sizeof(call_state) + variable_bytes);
    if (!held) return NO_MEMORY;

    char *const arena = (char *)held + HEAD_BYTES, *aside = arena + own_bytes;
    call_state *const call = *started = (call_state *)(arena + array_bytes);
    void **const addresses = (void **)(call + 1), **const pointers = addresses + count;
    *call = (call_state){program, held, arena, .arguments = addresses, .pointers = pointers,
                         .counters = (int64_t *)(pointers + program->pointers)};
    for (int i = 0; i < count; i++) {
        addresses[i] = is_early[i] ? aside : arguments[i];
        if (is_early[i]) aside += in_whole_lines(program->arguments[i].bytes);
    }
    for (int i = 0; i < program->pointers; i++) pointers[i] = NULL;
    return DONE;
}

static int finish_call(call_state *call, void *const *arguments) {
    const sk_program *const program = call->program;
    const bool has_failed = call->fault.failure;
    if (has_failed) last_fault = call->fault;
    for (int i = program->inputs; i < program->inputs + program->outputs && !has_failed; i++)
        if (call->arguments[i] != arguments[i] && program->arguments[i].bytes)
            memcpy(arguments[i], call->arguments[i], program->arguments[i].bytes);
    leave_spare(call->held);
    return has_failed ? CHECK_FAILED : DONE;
}

static int run(const sk_program *program, void *const *arguments, bool is_given) {
    call_state *call;
    const int status = start_call(program, arguments, is_given, &call);
    if (status != DONE) return status;
    take_steps(call, false);
    return finish_call(call, arguments);
}

int sk_run(sk_program *program, void *const *arguments) { return run(program, arguments, false); }

int sk_run_into(sk_program *program, void *const *arguments) { return run(program, arguments, true); }

int sk_run_awhile(sk_program *program, void *const *arguments, int is_given, void **paused) {
    call_state *call = *paused;
    const int status = call ? DONE : start_call(program, arguments, is_given, &call);
    if (status != DONE) return status;
    *paused = take_steps(call, true) ? NULL : call;
    return *paused ? PAUSED : finish_call(call, arguments);
}

void sk_abandon(void **paused) {
    if (*paused) leave_spare(((call_state *)*paused)->held);
    *paused = NULL;
}

int64_t sk_turns_taken(void **paused) { return ((call_state *)*paused)->turns_taken; }

int sk_time_steps(sk_program *program, void *const *arguments, int repeats, double *seconds) {
    for (int index = 0; index < program->step_count; index++) seconds[index] = __builtin_inf();
    call_state *call;
    const int status = start_call(program, arguments, false, &call);
    if (status != DONE) return status;
    const sk_team team = team_of(call);
    while (repeats-- > 0)
        for (call->next_step = 0; call->next_step < program->step_count;) {
            double *const best = &seconds[call->next_step];
            const int64_t start = sk_nanoseconds();
            take_step(call, &team, TIMED_TURNS);
            const double taken = (double)(sk_nanoseconds() - start) * 1e-9;
            if (taken < *best) *best = taken;
        }
    return finish_call(call, arguments);
}
