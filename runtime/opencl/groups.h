/* How the GROUP work-items of a work-group share its work, and index arithmetic. */
#define IN_GROUPS __attribute__((reqd_work_group_size(GROUP, 1, 1)))
#define UNROLLED _Pragma("unroll")
#define PARTS(count, each) (((count) + (each) - 1) / (each))
#define VECTORS(count) PARTS(count, LANES)
#define lesser(a, b) min((place)(a), (place)(b))
#define greater(a, b) max((place)(a), (place)(b))
/* The same, of constants. */
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))

/* Lead a statement that the group does once for each i, or for each column of each row. Neighbouring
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

/* The same for the whole kernel, in which a work-item has TURNS turns. */
#define EACH_ITEM(item, count)                                                    \
    for (place item = get_group_id(0) * (GROUP * TURNS) + get_local_id(0),        \
               last = lesser(item + GROUP * (TURNS - 1), (place)(count) - 1);     \
         item <= last; item += GROUP)

/* Takes the fastest coordinate out of a position's number. */
INLINE place take(place *number, place count) {
    const place coordinate = (PASTE(u, PLACE))*number % count;
    *number = (PASTE(u, PLACE))*number / count;
    return coordinate;
}

/* The element that stands at a position inside or outside an axis, by the names of numpy.pad. */
INLINE place border_edge(place at, place length) { return clamp(at, (place)0, length - 1); }
INLINE place border_wrap(place at, place length) { return at % length + (at % length < 0 ? length : 0); }
INLINE place border_symmetric(place at, place length) {
    const place phase = border_wrap(at, 2 * length);
    return lesser(phase, 2 * length - 1 - phase);
}
INLINE place border_reflect(place at, place length) {
    const place phase = border_wrap(at, greater(2 * length - 2, 1));
    return lesser(phase, 2 * length - 2 - phase);
}

/* taps.h counts in the kernel's own type of index, since 64 bits are slow on a GPU. */
#define int64_t place
