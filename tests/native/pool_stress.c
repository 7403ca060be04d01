/* Several callers share the pool and one program; every task must run exactly once. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "runner.h"

enum { CALLERS = 3, CALLS = 1500, TASKS = 37 };

static void spread(void *const *buffers, void *scratch, int64_t task) {
    volatile int *own = scratch;
    for (int i = 0; i < 16; i++) own[i] = *(int *)buffers[0] + (int)task;
    ((int *)buffers[1])[task] = own[task % 16];
}

static void gather(void *const *buffers, void *scratch, int64_t task) {
    ((int *)buffers[2])[task] += ((int *)buffers[1])[TASKS - 1 - task];
}

static sk_program program = {
    .inputs = 1, .outputs = 1, .step_count = 1, .threads = 5,
    .arguments = (sk_argument[]){{4, 4}, {4 * TASKS, 4}},
    .steps = (sk_step[]){{2, 3}},
    .phases = (sk_phase[]){{spread, TASKS}, {gather, TASKS}},
    .slots = (sk_slot[]){{SK_INPUT, 0}, {SK_ARENA, 0}, {SK_OUTPUT, 0}},
    .arena_bytes = 192, .scratch_bytes = 64,
};

static void *call_often(void *first) {
    for (int x = *(int *)first; x < *(int *)first + CALLS; x++) {
        int y[TASKS] = {0};
        if (sk_run_into(&program, (void *[]){&x, y})) abort();
        for (int i = 0; i < TASKS; i++)
            if (y[i] != x + TASKS - 1 - i) abort();
        if (x % 100 == 0) usleep(5000); /* so that workers also fall asleep and wake */
    }
    return NULL;
}

int main(void) {
    pthread_t callers[CALLERS];
    int firsts[CALLERS];
    for (int i = 0; i < CALLERS; i++) {
        firsts[i] = i * CALLS;
        pthread_create(&callers[i], NULL, call_often, &firsts[i]);
    }
    for (int i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL);
    call_often(&firsts[0]);
    sk_free_workspaces(&program);
    puts("right");
    return 0;
}
