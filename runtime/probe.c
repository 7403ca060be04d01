/* Tests a compiler. One that can make a library of this has its headers, assembler and linker. */
#include <math.h>

double sk_probe(void) { return HUGE_VAL; }
