/* Help from workers is optional. The caller opens a gate and starts on the tasks; workers that get
 * in before it closes take their own range and then steal, and so does the caller. A worker that
 * is asleep or has no CPU never gets in, so nobody waits for it. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "thread_pool.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

#include "placement.h"

/* Two cache lines, because some CPUs fetch them in pairs. */
#define APART _Alignas(128)

enum {
    SPIN_NANOSECONDS = 1000000, /* outlasts the gap between two calls from Python */
    SPINS_PER_YIELD = 512,
    NANOSECONDS_BETWEEN_MOVES = 1000000,
    STACK_BYTES = 8 << 20,
};

/* The gate is one word: the job's number, its thread count, whether it is open, and who is in. */
#define GATE_INSIDE UINT64_C(0x7fff)
#define GATE_OPEN UINT64_C(0x8000)
#define GATE_THREADS(gate) ((int)((gate) >> 16 & 0xffff))
#define GATE_JOB(gate) ((gate) >> 32)

/* One thread's share of the tasks. Its owner counts up from `first`, and other threads steal downwards
   from `end`. Either must first claim a task by decrementing `left`. */
typedef struct {
    APART _Atomic int64_t left, end;
    int64_t first;
} task_range;

typedef struct {
    APART atomic_bool asleep;
    pthread_mutex_t lock;
    pthread_cond_t wake_up;
    placement place; /* belongs to whoever wakes the worker while it is asleep */
} worker_state;

static struct {
    APART _Atomic uint64_t gate;
    sk_task task;
    void *const *buffers;
    char *scratch;
    size_t scratch_bytes;
    uint64_t float_mode;
    atomic_int caller_cpu;
} job;

static struct {
    APART atomic_bool taken; /* by the caller whose job is running */
    atomic_bool growing;
    APART atomic_int workers;
} pool;

static task_range ranges[SK_MAX_THREADS];
static worker_state workers[SK_MAX_THREADS];

/* Rounding and flush-to-zero belong to a thread, and must not depend on who runs a task. */
#if defined(__x86_64__)
static uint64_t get_float_mode(void) { return __builtin_ia32_stmxcsr() & ~0x3fu; }
static void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr((unsigned)mode); }
static void relax(void) { __builtin_ia32_pause(); }
#elif defined(__aarch64__)
static uint64_t get_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
static void relax(void) { __asm__ volatile("isb"); }
#else
static uint64_t get_float_mode(void) { return (uint64_t)fegetround(); }
static void set_float_mode(uint64_t mode) { fesetround((int)mode); }
static void relax(void) {}
#endif

int64_t sk_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static bool claim(task_range *range) {
    return atomic_load_explicit(&range->left, memory_order_relaxed) > 0 &&
           atomic_fetch_sub_explicit(&range->left, 1, memory_order_relaxed) > 0;
}

/* Runs this thread's own tasks, and then steals those that other threads have not yet started. */
static void work(int self, int threads) {
    const sk_task task = job.task;
    void *const *buffers = job.buffers;
    void *scratch = job.scratch_bytes ? job.scratch + self * job.scratch_bytes : job.scratch;
    for (int64_t next = ranges[self].first; claim(&ranges[self]); next++)
        task(buffers, scratch, next);
    for (int step = 1; step < threads; step++) {
        task_range *other = &ranges[(self + step) % threads];
        while (claim(other))
            task(buffers, scratch,
                 atomic_fetch_sub_explicit(&other->end, 1, memory_order_relaxed) - 1);
    }
}

static int caller_cpu(void) { return atomic_load_explicit(&job.caller_cpu, memory_order_relaxed); }

static void wake(worker_state *worker, int threads) {
    /* A worker that lost its CPU while holding the lock is left behind rather than waited for. */
    for (int tries = 0; tries < SPINS_PER_YIELD && atomic_load(&worker->asleep); tries++) {
        if (pthread_mutex_trylock(&worker->lock) == 0) {
            if (atomic_exchange(&worker->asleep, false)) avoid_cpu(&worker->place, caller_cpu(), threads);
            pthread_mutex_unlock(&worker->lock);
            pthread_cond_signal(&worker->wake_up);
            return;
        }
        relax();
    }
}

/* Each thread wakes two more, so that the caller does not pay a system call for every worker. */
static void wake_followers(int self, int threads) {
    for (int other = 2 * self + 1; other <= 2 * self + 2 && other < threads; other++)
        wake(&workers[other], threads);
}

/* Whether the gate shows a new job that has a range for this worker. */
static bool invites(uint64_t gate, int self, uint64_t last_job) {
    return GATE_JOB(gate) != last_job && self < GATE_THREADS(gate);
}

static void sleep_until_woken(int self, uint64_t last_job) {
    worker_state *worker = &workers[self];
    pthread_mutex_lock(&worker->lock);
    atomic_store(&worker->asleep, true);
    while (atomic_load(&worker->asleep) && !invites(atomic_load(&job.gate), self, last_job))
        pthread_cond_wait(&worker->wake_up, &worker->lock);
    atomic_store(&worker->asleep, false);
    pthread_mutex_unlock(&worker->lock);
    allow_every_cpu(&worker->place);
}

/* Spins for a while and then sleeps, until a job invites this worker. Returns that job's gate. */
static uint64_t await_job(int self, uint64_t last_job) {
    int64_t sleep_at = 0;
    for (;;) {
        for (int spin = 0; spin < SPINS_PER_YIELD; spin++) {
            const uint64_t gate = atomic_load(&job.gate);
            if (invites(gate, self, last_job)) return gate;
            relax();
        }
        if (sleep_at == 0) sleep_at = sk_nanoseconds() + SPIN_NANOSECONDS;
        if (sk_nanoseconds() < sleep_at) {
            sched_yield();
        } else {
            sleep_until_woken(self, last_job);
            sleep_at = 0;
        }
    }
}

/* Counts this worker in, unless that job's gate has closed meanwhile. */
static bool enter(uint64_t gate) {
    const uint64_t number = GATE_JOB(gate);
    while ((gate & GATE_OPEN) && GATE_JOB(gate) == number)
        if (atomic_compare_exchange_weak(&job.gate, &gate, gate + 1)) return true;
    return false;
}

/* Moves this worker to another CPU if it shares the caller's, but not too often. */
static void step_aside(placement *own, int threads, int64_t *not_before) {
    const int cpu = current_cpu();
    if (cpu < 0 || cpu != caller_cpu() || sk_nanoseconds() < *not_before) return;
    avoid_cpu(own, cpu, threads);
    allow_every_cpu(own);
    *not_before = sk_nanoseconds() + NANOSECONDS_BETWEEN_MOVES;
}

/* A worker's main loop. */
static void *serve(void *index) {
    const int self = (int)(intptr_t)index;
    int64_t next_move = 0;
    adopt_placement(&workers[self].place);
    for (uint64_t last_job = 0;;) {
        const uint64_t gate = await_job(self, last_job);
        last_job = GATE_JOB(gate);
        wake_followers(self, GATE_THREADS(gate));
        step_aside(&workers[self].place, GATE_THREADS(gate), &next_move);
        if (!enter(gate)) continue;
        if (get_float_mode() != job.float_mode) set_float_mode(job.float_mode);
        work(self, GATE_THREADS(gate));
        atomic_fetch_sub(&job.gate, 1);
    }
    return NULL;
}

static bool start_worker(int index) {
    pthread_mutex_init(&workers[index].lock, NULL);
    pthread_cond_init(&workers[index].wake_up, NULL);
    atomic_store(&workers[index].asleep, false);

    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);

    /* Signals such as Ctrl-C are for the application's threads. Faults stay reportable. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGILL);
    sigdelset(&blocked, SIGFPE);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_t thread;
    const int error = pthread_create(&thread, &attributes, serve, (void *)(intptr_t)index);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return error == 0;
}

static void forget_parents_threads(void) {
    atomic_store(&job.gate, 0);
    atomic_store(&pool.taken, false);
    atomic_store(&pool.growing, false);
    atomic_store(&pool.workers, 0);
}

__attribute__((constructor)) static void watch_for_forks(void) {
    pthread_atfork(NULL, NULL, forget_parents_threads);
}

static int threads_available(int wanted) {
    const int running = atomic_load(&pool.workers) + 1;
    return wanted < running ? wanted : running;
}

int sk_start_threads(int threads) {
    if (threads > SK_MAX_THREADS) threads = SK_MAX_THREADS;
    if (threads_available(threads) < threads && !atomic_exchange(&pool.growing, true)) {
        for (int next = atomic_load(&pool.workers) + 1; next < threads && start_worker(next); next++)
            atomic_store(&pool.workers, next);
        atomic_store(&pool.growing, false);
    }
    return threads_available(threads);
}

static bool take_pool(void) {
    return !atomic_load_explicit(&pool.taken, memory_order_relaxed) &&
           !atomic_exchange_explicit(&pool.taken, true, memory_order_acquire);
}

/* Equal jobs are dealt equally, so each thread finds its share of the data still in its cache. */
static void deal(int64_t first, int64_t end, int threads) {
    const int64_t share = (end - first) / threads, extra = (end - first) % threads;
    for (int thread = 0; thread < threads; thread++) {
        const int64_t count = share + (thread < extra);
        ranges[thread].first = first;
        first += count;
        atomic_store_explicit(&ranges[thread].end, first, memory_order_relaxed);
        atomic_store_explicit(&ranges[thread].left, count, memory_order_relaxed);
    }
}

void sk_run_tasks(const sk_team *team, sk_task task, void *const *buffers, int64_t tasks) {
    const int threads = threads_available(tasks < team->threads ? (int)tasks : team->threads);

    /* Work alone while there is nobody to share with, or the workers are helping another call. */
    int64_t first = 0;
    for (; first < tasks && (threads < 2 || !take_pool()); first++)
        task(buffers, team->scratch, first);
    if (first >= tasks) return;

    deal(first, tasks, threads);
    const uint64_t number = GATE_JOB(atomic_load(&job.gate)) + 1;
    job.task = task;
    job.buffers = buffers;
    job.scratch = team->scratch;
    job.scratch_bytes = team->scratch_bytes;
    job.float_mode = get_float_mode();
    atomic_store_explicit(&job.caller_cpu, current_cpu(), memory_order_relaxed);
    atomic_store(&job.gate, number << 32 | (uint64_t)threads << 16 | GATE_OPEN);
    wake_followers(0, threads);
    work(0, threads);

    uint64_t gate = atomic_fetch_sub(&job.gate, GATE_OPEN);
    for (unsigned spin = 1; gate & GATE_INSIDE; spin++) {
        if (spin % SPINS_PER_YIELD == 0) sched_yield();
        relax();
        gate = atomic_load(&job.gate);
    }
    atomic_store_explicit(&pool.taken, false, memory_order_release);
}
