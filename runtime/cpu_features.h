/* Lets shipped code refuse a CPU before it meets an instruction that the CPU lacks. */
#ifndef SK_CPU_FEATURES_H
#define SK_CPU_FEATURES_H

#if defined(__x86_64__)
#include <cpuid.h>

/* Bits of cpuid: ecx of leaf 1, then ebx and ecx of leaf 7. */
#define SK_CPU_FMA 0, 12
#define SK_CPU_F16C 0, 29
#define SK_CPU_AVX2 1, 5
#define SK_CPU_AVX512F 1, 16
#define SK_CPU_AVX512DQ 1, 17
#define SK_CPU_AVX512BW 1, 30
#define SK_CPU_AVX512VL 1, 31
#define SK_CPU_AVX512VBMI 2, 1
#define SK_CPU_AVX512VNNI 2, 11

static inline int sk_cpu_has(int word, int bit) {
    unsigned words[3], a, b, d;
    if (!__get_cpuid(1, &a, &b, &words[0], &d) || !(words[0] & bit_OSXSAVE)) return 0;
    if (!__get_cpuid_count(7, 0, &a, &words[1], &words[2], &d)) return 0;

    /* The system must also save the registers that the instructions use. */
    unsigned saved;
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if ((saved & 0x06) != 0x06) return 0;
#ifndef __APPLE__ /* macOS starts to save the AVX-512 ones at their first use. */
    if ((saved & 0xe0) != 0xe0) words[1] &= ~(unsigned)bit_AVX512F;
#endif
    return words[word] >> bit & 1;
}
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

/* Bits of AT_HWCAP. */
#define SK_CPU_ASIMDDP 20

static inline int sk_cpu_has(int bit) { return getauxval(AT_HWCAP) >> bit & 1; }
#elif defined(__aarch64__)
/* Every Mac with such a CPU has the dot product. */
#define sk_cpu_has(feature) 1
#endif

#endif
