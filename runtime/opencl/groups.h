/* Loops that share work out over the GROUP work-items of a work-group, and arithmetic on indices. */
#define IN_GROUPS __attribute__((reqd_work_group_size(GROUP, 1, 1)))
#define UNROLLED _Pragma("unroll")
/* The number of parts of size `each` that `count` things fill, and of vectors. */
#define PARTS(count, each) (((count) + (each) - 1) / (each))
#define VECTORS(count) PARTS(count, LANES)
#define lesser(a, b) min((idx)(a), (idx)(b))
#define greater(a, b) max((idx)(a), (idx)(b))
/* The same as constant expressions, for the sizes of arrays and the bounds of loops. */
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))

/* These lead a statement that the group runs once for each i, or for each column of each row. Neighbouring
   work-items take neighbouring columns, so that their loads coalesce. */
#define EACH(i, count) for (int i = get_local_id(0); i < (count); i += GROUP)
#if GROUP == 1
#define SYNCHRONIZE
#define EACH_OF_ROWS(row, rows, column, columns) \
    for (int row = 0; row < (rows); row++) for (int column = 0; column < (columns); column++)
#else
#define SYNCHRONIZE barrier(CLK_LOCAL_MEM_FENCE)
#define EACH_OF_ROWS(row, rows, column, columns) \
    EACH(cell, (rows) * (columns))               \
    for (int row = (uint)cell / (columns), column = (uint)cell % (columns), once = 1; once; once = 0)
#endif

/* Leads a statement that the whole launch runs once for each of `count` vectors. A work-item takes up to
   VECTORS_PER_ITEM of them, GROUP apart. */
#define EACH_VECTOR(vector, count)                                                        \
    for (idx vector = get_group_id(0) * (GROUP * VECTORS_PER_ITEM) + get_local_id(0),     \
             last = lesser(vector + GROUP * (VECTORS_PER_ITEM - 1), (idx)(count) - 1);    \
         vector <= last; vector += GROUP)

/* Returns *number % count and leaves the quotient in *number. Calls in a row thus split a position's number
   into its coordinates, from the fastest to the slowest. */
INLINE idx take(idx *number, idx count) {
    const idx coordinate = (PASTE(u, INDEX))*number % count;
    *number = (PASTE(u, INDEX))*number / count;
    return coordinate;
}

/* These return the index of the element that a border repeats at position `at`, which may lie outside the
   axis. The modes have the names that numpy.pad gives them. */
INLINE idx border_edge(idx at, idx length) { return clamp(at, (idx)0, length - 1); }
INLINE idx border_wrap(idx at, idx length) { return at % length + (at % length < 0 ? length : 0); }
INLINE idx border_symmetric(idx at, idx length) {
    const idx phase = border_wrap(at, 2 * length);
    return lesser(phase, 2 * length - 1 - phase);
}
INLINE idx border_reflect(idx at, idx length) {
    const idx phase = border_wrap(at, greater(2 * length - 2, 1));
    return lesser(phase, 2 * length - 2 - phase);
}

/* This makes taps.h, which comes next, count in the kernel's own type of index. 64 bits are slow on a GPU. */
#define int64_t idx
