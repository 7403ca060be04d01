/* What the hardware allows: a row's memory traffic alone, and its multiply-adds alone. */
#include <stddef.h>
#include <stdint.h>

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

typedef uint32_t bits __attribute__((vector_size(VECTOR_BYTES)));
typedef float floats __attribute__((vector_size(VECTOR_BYTES)));

/* Stops the compiler from dropping the work that led to a value. */
#define KEEP(value) __asm__ volatile("" : : "m"(value))

static inline size_t share(size_t count, size_t part, size_t parts) { return count * part / parts; }

/* Reads each aligned input once and writes the output once, advancing through all of them in
   `steps` steps a thread. */
void read_and_write(int count, void **inputs, const size_t *input_bytes, void *output,
                    size_t output_bytes, size_t steps, int threads) {
    const size_t parts = steps * threads;
#pragma omp parallel for schedule(static) num_threads(threads)
    for (size_t part = 0; part < parts; part++) {
        bits even = {0}, odd = {0};
        for (int i = 0; i < count; i++) {
            const bits *input = inputs[i];
            size_t pairs = input_bytes[i] / VECTOR_BYTES / 2, end = share(pairs, part + 1, parts);
            for (size_t at = share(pairs, part, parts); at < end; at++) {
                even ^= input[2 * at];
                odd ^= input[2 * at + 1];
            }
        }
        bits value = even ^ odd;
        KEEP(value);
        size_t vectors = output_bytes / VECTOR_BYTES, end = share(vectors, part + 1, parts);
        for (size_t at = share(vectors, part, parts); at < end; at++)
            ((bits *)output)[at] = value;
    }
}

/* Does `count` float32 multiply-adds in registers, in enough chains to hide their latency. */
void multiply_add(size_t count, float factor, int threads) {
    enum { CHAINS = 12 };
    const size_t rounds = count / (VECTOR_BYTES / sizeof(float)) / CHAINS / threads;
#pragma omp parallel num_threads(threads)
    {
        floats sums[CHAINS];
#pragma GCC unroll 12
        for (int chain = 0; chain < CHAINS; chain++)
            sums[chain] = (floats){0} + factor * chain;
        for (size_t round = 0; round < rounds; round++) {
#pragma GCC unroll 12
            for (int chain = 0; chain < CHAINS; chain++)
                sums[chain] = sums[chain] * factor + factor;
        }
        floats total = {0};
#pragma GCC unroll 12
        for (int chain = 0; chain < CHAINS; chain++)
            total += sums[chain];
        KEEP(total);
    }
}
