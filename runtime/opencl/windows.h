/* The taps of windows along one axis. It follows taps.h.

   A sliding window has `size` taps, `dilation` apart, the first of which is at `start` on an axis of
   `length` elements. Output i of an adaptive pool covers the inputs from floor(i * inputs / outputs) up
   to ceil((i + 1) * inputs / outputs). */

/* Returns the taps of one output of an adaptive pool. */
INLINE struct taps adaptive_taps(long output, long inputs, long outputs) {
    const long first = output * inputs / outputs;
    return (struct taps){first, ((output + 1) * inputs + outputs - 1) / outputs - first, 0};
}

/* Count an average pool's taps. Their first argument is one number, or a vector with one for each lane. */
#define count_adaptive_taps(output, inputs, outputs) count_adaptive_lanes((idxv)(output), inputs, outputs)
#define count_taps(start, size, dilation, length) count_sliding_lanes((idxv)(start), size, dilation, length)

INLINE idxv count_adaptive_lanes(idxv output, idx inputs, idx outputs) {
    return ((output + 1) * inputs + outputs - 1) / outputs - output * inputs / outputs;
}

/* Returns how many taps of a sliding window lie less than `distance` past its start. */
INLINE idxv taps_before(idxv distance, idx size, idx dilation) {
    return min(max(distance + dilation - 1, (idxv)(0)) / dilation, (idxv)(size));
}

/* Returns how many lie inside the axis. A window with none counts as 1, so that its average is 0. */
INLINE idxv count_sliding_lanes(idxv start, idx size, idx dilation, idx length) {
    return max(taps_before(length - start, size, dilation) - taps_before(-start, size, dilation), (idxv)(1));
}
