/* Which of a window's taps are not padding. It is both C and OpenCL C. */

/* The taps of a window that meet real elements, along one axis. */
struct taps {
    int64_t first;   /* the element that the first of them meets */
    int64_t count;
    int64_t skipped; /* taps ahead of it, which fall in the padding */
};

INLINE struct taps taps_within(int64_t start, int64_t size, int64_t dilation, int64_t length)
{
    int64_t skipped = (greater(-start, 0) + dilation - 1) / dilation;
    int64_t end = lesser(size, (greater(length - start, 0) + dilation - 1) / dilation);
    return (struct taps){start + skipped * dilation, greater(end - skipped, 0), skipped};
}
