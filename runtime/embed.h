/* SK_EMBED(name, "file") defines `const char name[]`: the file, 64-byte aligned, and a zero.
 * The assembler looks for the file in the folder where the compiler runs. */
#ifndef SK_EMBED_H
#define SK_EMBED_H

#ifdef __APPLE__
#define SK_EMBED_LABEL(name) ".pushsection __TEXT,__const\n.private_extern _" name "\n.balign 64\n_" name
#else
#define SK_EMBED_LABEL(name) ".pushsection .rodata\n.globl " name "\n.hidden " name "\n.balign 64\n" name
#endif

#define SK_EMBED(name, file)                                                           \
    __asm__(SK_EMBED_LABEL(#name) ":\n.incbin \"" file "\"\n.byte 0\n.popsection\n"); \
    extern const char name[] __attribute__((visibility("hidden")))

#endif
