/* The general filter kernel, which follows a table from sketch/cpu/general/.

   Each value is a plane: a whole array in memory of its own. A copy gives a plane a border. A sweep
   takes its planes as flat lists, in which a tap is a fixed distance, and applies a formula to one
   chunk after another. So it also computes the elements between one row's end and the next row's
   start, which no result depends on. Include this after kernel.h. */
#include "filters.h"
#include "general.h"

enum { MOST_AXES = 4 };
enum { DECLINED = -1 };
/* These planes are the caller's arrays, which only copies touch. */
enum { INPUT, MASK, OUTPUT, FIRST_PLANE };
enum kind { COPY, SWEEP, END };
enum border { CONSTANT, EDGE, WRAP, SYMMETRIC, REFLECT };
/* A cache line. It is also the most that an operation goes past the end of a plane. */
enum { LINE = 64 };

/* Every length in a table is a margin: how much longer it is than the input's on that axis. */
typedef int32_t margins[MOST_AXES];

/* A value that starts at `corner` of a plane. The sweep or the copy says how the plane is laid out. */
struct part {
    int32_t plane, width;
    int32_t corner[MOST_AXES];
};

/* A step makes a value of this `shape`, from planes whose own shape is `grid`. */
struct step {
    int32_t kind, bytes;
    margins grid, shape;
    struct part result;
};

/* The result is dense, and has `before` and `after` further elements than the source on each axis. */
struct copy {
    struct step step;
    struct part source;
    int32_t before[MOST_AXES], after[MOST_AXES], borders[MOST_AXES];
    char fill[8]; /* a constant border's element, repeated */
};

/* Its slots are the result, each tap of each operand, the numbers, and then the registers. It is
   followed by its operands, its taps and its operations. */
struct sweep {
    struct step step;
    int32_t operands, taps, numbers, operations, registers, register_bytes, chunk;
};

/* The END step has only its kind. Then come the numbers of each sweep in turn, each repeated to fill 8 bytes. */
struct table {
    int32_t rank, planes, most_slots, most_local_bytes, most_bytes;
    struct step steps[];
};

/* What the steps of one call share. */
struct call {
    int rank;
    const int64_t *lengths;
    char *arrays[FIRST_PLANE], *planes, *locals;
    int64_t plane_bytes;
    struct slot *slots;
    operate *const *functions;
    const char *numbers; /* those of the next sweep */
};

INLINE const struct step *next_step(const struct step *step) { return (const void *)((const char *)step + step->bytes); }
INLINE int64_t whole_lines(int64_t bytes) { return (bytes + LINE - 1) & -LINE; }

/* Fills in the strides of a plane, in elements, and returns how many elements it has. */
OUT_OF_LINE int64_t find_strides(const struct call *call, const margins grid, int64_t *strides)
{
    int64_t count = 1;
    for (int axis = call->rank - 1; axis >= 0; axis--) {
        strides[axis] = count;
        count *= call->lengths[axis] + grid[axis];
    }
    return count;
}

OUT_OF_LINE int64_t offset_of(const struct call *call, const int32_t *place, const int64_t *strides)
{
    int64_t offset = 0;
    for (int axis = 0; axis < call->rank; axis++)
        offset += place[axis] * strides[axis];
    return offset;
}

/* Returns how many elements a step writes, and fills in the strides of what it writes. */
OUT_OF_LINE int64_t extent_of(const struct call *call, const struct step *step, int64_t *strides)
{
    find_strides(call, step->kind == COPY ? step->shape : step->grid, strides);
    int64_t last = 0;
    for (int axis = 0; axis < call->rank; axis++)
        last += (call->lengths[axis] + step->shape[axis] - 1) * strides[axis];
    return last + 1;
}

OUT_OF_LINE char *start_of(const struct call *call, const struct part *part, const int64_t *strides)
{
    const int own = part->plane - FIRST_PLANE;
    char *plane = own < 0 ? call->arrays[part->plane] : call->planes + own * call->plane_bytes;
    return plane + offset_of(call, part->corner, strides) * part->width;
}

#define COPY_RUNS(size) \
    for (int64_t run = 0; run < count; run++, to += to_step, from += from_step) __builtin_memcpy(to, from, size)

/* Copies `count` runs of so many bytes. A single element is too short to pay for a call. */
OUT_OF_LINE void copy_runs(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t count, int64_t bytes)
{
    if (bytes == 1) COPY_RUNS(1);
    else if (bytes == 2) COPY_RUNS(2);
    else if (bytes == 4) COPY_RUNS(4);
    else if (bytes == 8) COPY_RUNS(8);
    else COPY_RUNS(bytes);
}

/* The rows that a copy takes. Each is `bytes` long, and `axes` axes count them. Steps are in bytes. */
struct rows {
    int axes;
    int64_t bytes, counts[MOST_AXES], to_steps[MOST_AXES], from_steps[MOST_AXES];
};

OUT_OF_LINE void copy_rows(const struct rows *rows, int axis, char *to, const char *from)
{
    if (axis == rows->axes)
        __builtin_memcpy(to, from, rows->bytes);
    else if (axis == rows->axes - 1)
        copy_runs(to, rows->to_steps[axis], from, rows->from_steps[axis], rows->counts[axis], rows->bytes);
    else
        for (int64_t i = 0; i < rows->counts[axis]; i++)
            copy_rows(rows, axis + 1, to + i * rows->to_steps[axis], from + i * rows->from_steps[axis]);
}

/* Fills both borders of one axis, in each of so many blocks. Positions along it are `step` bytes apart. */
OUT_OF_LINE void fill_borders(const struct copy *copy, int axis, char *plane, int64_t length, int64_t step, int64_t blocks)
{
    const int64_t before = copy->before[axis], after = copy->after[axis], width = copy->source.width;
    const int64_t block = (before + length + after) * step;
    const enum border border = copy->borders[axis];
    char *const inside = plane + before * step;
    for (int64_t i = 0; i < before + after; i++) {
        const int64_t at = i < before ? i - before : length + i - before;
        char *const to = inside + at * step;
        if (border == CONSTANT) {
            /* The first block's elements are written one by one, and the others are copies of those. */
            copy_runs(to, width, copy->fill, 0, step / width, width);
            if (blocks > 1)
                copy_runs(to + block, block, to, 0, blocks - 1, step);
            continue;
        }
        const int64_t source = border == EDGE        ? edge_source(at, length)
                               : border == WRAP      ? wrap_source(at, length)
                               : border == SYMMETRIC ? symmetric_source(at, length)
                                                     : reflect_source(at, length);
        copy_runs(to, block, inside + source * step, block, blocks, step);
    }
}

OUT_OF_LINE void run_copy(const struct call *call, const struct copy *copy)
{
    int64_t to[MOST_AXES], from[MOST_AXES];
    const int64_t width = copy->source.width, bytes = extent_of(call, &copy->step, to) * width;
    find_strides(call, copy->step.grid, from);
    struct rows rows = {.axes = call->rank, .bytes = width};
    for (int axis = call->rank - 1; axis >= 0; axis--) {
        rows.counts[axis] = call->lengths[axis] + copy->step.shape[axis] - copy->before[axis] - copy->after[axis];
        rows.to_steps[axis] = to[axis] * width;
        rows.from_steps[axis] = from[axis] * width;
        if (rows.axes == axis + 1 && rows.to_steps[axis] == rows.bytes && rows.from_steps[axis] == rows.bytes) {
            rows.axes = axis;
            rows.bytes *= rows.counts[axis];
        }
    }
    char *const plane = start_of(call, &copy->step.result, to);
    copy_rows(&rows, 0, plane + offset_of(call, copy->before, to) * width, start_of(call, &copy->source, from));
    /* An axis's border takes in those of the later axes, which fills the corners. */
    for (int axis = call->rank - 1; axis >= 0; axis--)
        if (copy->before[axis] + copy->after[axis])
            fill_borders(copy, axis, plane, rows.counts[axis], rows.to_steps[axis], axis ? bytes / rows.to_steps[axis - 1] : 1);
    /* Stale lanes past the end could be slow denormals. */
    if (copy->step.result.plane != OUTPUT)
        __builtin_memset(plane + bytes, 0, LINE);
}

/* Returns whether a test has found an element which only a planned kernel may take. */
OUT_OF_LINE int run_sweep(struct call *call, const struct sweep *sweep)
{
    const struct part *operands = (const void *)(sweep + 1);
    const int32_t(*taps)[MOST_AXES] = (const void *)(operands + sweep->operands);
    const struct operation *operations = (const void *)(taps + sweep->taps);
    int64_t strides[MOST_AXES];
    const int64_t count = extent_of(call, &sweep->step, strides);

    struct slot *slot = call->slots;
    char *local = call->locals;
    *slot++ = (struct slot){start_of(call, &sweep->step.result, strides), sweep->step.result.width, 1};
    for (const struct part *part = operands; part < operands + sweep->operands; part++) {
        char *const start = start_of(call, part, strides);
        for (int tap = 0; tap < sweep->taps; tap++)
            *slot++ = (struct slot){start + offset_of(call, taps[tap], strides) * part->width, part->width, 1};
    }
    for (int i = 0; i < sweep->numbers; i++, local += LINE, call->numbers += 8) {
        copy_runs(local, 8, call->numbers, 0, LINE / 8, 8);
        *slot++ = (struct slot){local, 0, 0};
    }
    for (int i = 0; i < sweep->registers; i++, local += sweep->register_bytes)
        *slot++ = (struct slot){local, 0, 1};

    for (int64_t first = 0; first < count; first += sweep->chunk)
        for (const struct operation *op = operations; op < operations + sweep->operations; op++)
            if (call->functions[op->function](call->slots, op, first, lesser(sweep->chunk, count - first)))
                return 1;
    return 0;
}

/* Filters row-major arrays of these `lengths`, and returns its work: the bytes that its steps wrote.

   It returns DECLINED instead if that would pass `most_work`, if it would need too much memory, or if
   a test stops it. Only the last step writes the output, so that is then untouched, and it may
   overlap the other arrays. */
int64_t run_filter(const struct table *table, operate *const *functions, const int64_t *lengths,
                   char *input, char *mask, char *output, int64_t most_work)
{
    struct call call = {table->rank, lengths, {input, mask, output}, .functions = functions};
    int64_t work = 0, strides[MOST_AXES];
    const struct step *step;
    for (step = table->steps; step->kind != END; step = next_step(step)) {
        const int64_t bytes = extent_of(&call, step, strides) * step->result.width;
        if (bytes > table->most_bytes / table->planes)
            return DECLINED;
        call.plane_bytes = greater(call.plane_bytes, whole_lines(bytes) + LINE);
        work += bytes * (step->kind == COPY ? 1 : ((const struct sweep *)step)->operations);
    }
    call.numbers = (const char *)step + sizeof step->kind;
    const int64_t slot_bytes = table->most_slots * sizeof(struct slot);
    const int64_t all_planes = table->planes * call.plane_bytes;
    char *const memory = work > most_work ? 0 : __builtin_malloc(LINE + table->most_local_bytes + slot_bytes + all_planes);
    if (!memory)
        return DECLINED;
    call.planes = memory + (-(size_t)memory & (LINE - 1));
    call.locals = call.planes + all_planes;
    call.slots = (struct slot *)(call.locals + table->most_local_bytes);

    for (step = table->steps; step->kind != END && work != DECLINED; step = next_step(step)) {
        if (step->kind == COPY)
            run_copy(&call, (const struct copy *)step);
        else if (run_sweep(&call, (const struct sweep *)step))
            work = DECLINED;
    }
    __builtin_free(memory);
    return work;
}
