// Checks loads, stores and moves between lanes. Prints each failure.
#include SIMD_HEADER

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static int failures;
static u8 *page, *page_end;  // Touching the byte before or the byte after is a crash.

static void expect(int holds, const char *type, const char *what, int n) {
    if (!holds) failures++, printf("%s: %s, n = %d\n", type, what, n);
}

// Distinct for each i below 256, negative in places, and no NaN in any float type.
static void fill(void *elements, int size, int count, int is_bool) {
    u8 *bytes = elements;
    for (int i = 0; i < count * size; i++) {
        u8 byte = (u8)(i / size * 37 + i % size * 101 + 3);
        bytes[i] = is_bool ? byte % 3 == 0 : size > 1 && i % size == size - 1 ? byte & 0xbb : byte;
    }
}

// The lanes that `copy` keeps are stored to `whole`, and its n elements to `to`.
typedef void Copy(const void *from, void *whole, void *to, int n);

static void check_copy(Copy *copy, const char *type, int size, int n) {
    u8 whole[LANES * 8], expected[LANES * 8] = {0};
    int count = n * size, is_bool = type[0] == 'b';
    fill(expected, size, n, is_bool);
    for (int flush_with_end = 0; flush_with_end < 2; flush_with_end++) {
        u8 *from = flush_with_end ? page_end - count : page;
        u8 *to = flush_with_end ? page : page_end - count;
        memset(page, 0x55, page_end - page);
        fill(from, size, n, is_bool);
        copy(from, whole, to, n);
        expect(!memcmp(whole, expected, LANES * size), type, "load", n);
        expect(!memcmp(to, expected, count), type, "store", n);
        for (u8 *p = page + count; p < page_end - count; p++)
            if (*p != 0x55) return expect(0, type, "store outside", n);
    }
}

#define DEFINE_COPY(T, name, count)                                          \
    static void name##_##T(const void *from, void *whole, void *to, int n) { \
        T##v v = load_##T(from, count);                                      \
        store_##T(whole, v, LANES);                                          \
        store_##T(to, v, count);                                             \
    }

#define ODD_OF_BOTH(i) (2 * (i) + 1)
#define SCATTERED(i) (((i) * 5 + 3) % LANES)
#define AT_MOST_LANES(n) ((n) < LANES ? (n) : LANES)
#define SAME(T, a, b) (!memcmp(&(a), &(b), sizeof(T)))

#define DEFINE_CHECKS(T)                                                                       \
    DEFINE_COPY(T, copy_some, n)                                                               \
    DEFINE_COPY(T, copy_one, 1)                                                                \
    DEFINE_COPY(T, copy_three, AT_MOST_LANES(3))                                               \
    DEFINE_COPY(T, copy_nearly_all, LANES - 1)                                                 \
    DEFINE_COPY(T, copy_all, LANES)                                                            \
    static void check_##T(void) {                                                              \
        for (int n = 1; n <= LANES; n++) check_copy(copy_some_##T, #T, sizeof(T), n);          \
        check_copy(copy_one_##T, #T, sizeof(T), 1);                                            \
        check_copy(copy_three_##T, #T, sizeof(T), AT_MOST_LANES(3));                           \
        check_copy(copy_nearly_all_##T, #T, sizeof(T), LANES - 1);                             \
        check_copy(copy_all_##T, #T, sizeof(T), LANES);                                        \
                                                                                               \
        T *in = (T *)page, out[LANES];                                                         \
        fill(in, sizeof(T), 2 * LANES, #T[0] == 'b');                                          \
        T##v a = load_##T(in, LANES), b = load_##T(in + LANES, LANES);                         \
        for (int n = 0; n <= LANES; n++) {                                                     \
            store_##T(out, first_lanes_##T(a, n, broadcast_##T(in + n)), LANES);               \
            for (int i = 0; i < LANES; i++)                                                    \
                expect(SAME(T, out[i], in[i < n ? i : n]), #T, "first_lanes or broadcast", n); \
        }                                                                                      \
        store_##T(out, SHUFFLE(a, b, EACH_LANE(ODD_OF_BOTH)), LANES);                          \
        for (int i = 0; i < LANES; i++)                                                        \
            expect(SAME(T, out[i], in[ODD_OF_BOTH(i)]), #T, "SHUFFLE", i);                     \
        store_##T(out, permute_##T(a, scattered), LANES);                                      \
        for (int i = 0; i < LANES; i++)                                                        \
            expect(SAME(T, out[i], in[SCATTERED(i)]), #T, "permute", i);                       \
    }

#define DEFINE_TRANSPOSE_CHECK(T)                                                              \
    static void check_transpose_##T(void) {                                                    \
        static T in[LANES][LANES], out[LANES][LANES];                                          \
        T##v rows[LANES];                                                                      \
        for (int i = 0; i < LANES * LANES; i++) in[i / LANES][i % LANES] = (T)(i % 251);       \
        for (int i = 0; i < LANES; i++) rows[i] = load_##T(in[i], LANES);                      \
        transpose_##T(rows);                                                                   \
        for (int i = 0; i < LANES; i++) store_##T(out[i], rows[i], LANES);                     \
        for (int i = 0; i < LANES * LANES; i++)                                                \
            expect(out[i / LANES][i % LANES] == in[i % LANES][i / LANES], #T, "transpose", i); \
    }

#if LANE_BITS == 8
#define EACH_TYPE(X) X(b8) X(i8) X(u8)
#elif LANE_BITS == 16
#define EACH_TYPE(X) X(b8) X(i8) X(u8) X(i16) X(u16)
#elif LANE_BITS == 32
#define EACH_TYPE(X) X(b8) X(i8) X(u8) X(i16) X(u16) X(i32) X(u32) X(f16) X(f32)
#else
#define EACH_TYPE(X) \
    X(b8) X(i8) X(u8) X(i16) X(u16) X(i32) X(u32) X(f16) X(f32) X(i64) X(u64) X(f64)
#endif
#define EACH_TRANSPOSED_TYPE(X) X(u8) EACH_FLOAT(X)

intv scattered = {EACH_LANE(SCATTERED)};
EACH_TYPE(DEFINE_CHECKS)
EACH_TRANSPOSED_TYPE(DEFINE_TRANSPOSE_CHECK)

static void check_any_byte_is_true(void) {
    b8 out[LANES];
    memset(page, 0x80, LANES);
    store_b8(out, load_b8(page, LANES) & broadcast_b8(page), LANES);
    for (int i = 0; i < LANES; i++) expect(out[i] == 1, "b8", "a byte other than 1", i);
}

int main(void) {
    long size = sysconf(_SC_PAGESIZE);
    page = (u8 *)mmap(0, 3 * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + size;
    page_end = page + size;
    if (mprotect(page, size, PROT_READ | PROT_WRITE)) return 2;
#define RUN(T) check_##T();
#define RUN_TRANSPOSE(T) check_transpose_##T();
    EACH_TYPE(RUN)
    EACH_TRANSPOSED_TYPE(RUN_TRANSPOSE)
    check_any_byte_is_true();
    return failures != 0;
}
