/* A compiler that can make a library of this has its headers, its assembler and its linker. */
#include <math.h>

double sk_probe(void) { return HUGE_VAL; }
