/* Winograd's minimal filtering for three taps, along one axis. A tile applies it along both.
   F(2, 3) interpolates at 0, 1, -1 and infinity, and F(4, 3) at 2 and -2 as well. The matching
   transforms of the weights are done once, before the kernel is compiled. */
#ifndef SKETCH_WINOGRAD_H
#define SKETCH_WINOGRAD_H

INLINE f32v plus_scaled(f32v base, float scale, f32v x) { return fma_f32(splat_f32(scale), x, base); }

INLINE void winograd2_input(const f32v d[4], f32v v[4])
{
    v[0] = d[0] - d[2];
    v[1] = d[1] + d[2];
    v[2] = d[2] - d[1];
    v[3] = d[3] - d[1];
}

INLINE void winograd2_output(const f32v m[4], f32v y[2])
{
    y[0] = m[0] + m[1] + m[2];
    y[1] = m[1] - m[2] + m[3];
}

INLINE void winograd4_input(const f32v d[6], f32v v[6])
{
    const f32v even1 = plus_scaled(d[4], -4, d[2]), odd1 = plus_scaled(d[3], -4, d[1]);
    const f32v even2 = d[4] - d[2], odd2 = d[3] - d[1];
    v[0] = plus_scaled(even2, 4, d[0] - d[2]);
    v[1] = even1 + odd1;
    v[2] = even1 - odd1;
    v[3] = plus_scaled(even2, 2, odd2);
    v[4] = plus_scaled(even2, -2, odd2);
    v[5] = plus_scaled(d[5] - d[3], -4, odd2);
}

INLINE void winograd4_output(const f32v m[6], f32v y[4])
{
    const f32v even1 = m[1] + m[2], odd1 = m[1] - m[2];
    const f32v even2 = m[3] + m[4], odd2 = m[3] - m[4];
    y[0] = m[0] + even1 + even2;
    y[1] = plus_scaled(odd1, 2, odd2);
    y[2] = plus_scaled(even1, 4, even2);
    y[3] = plus_scaled(odd1, 8, odd2) + m[5];
}

#define EVEN_LANES(i) (2 * (i))
#define ODD_LANES(i) (2 * (i) + 1)

/* Lane i of the result is the largest lane of v[i]. It overwrites v. */
INLINE i32v largest_of_each(i32v v[LANES])
{
    UNROLL(4)
    for (int count = LANES / 2; count > 0; count /= 2)
        UNROLL(8)
        for (int i = 0; i < count; i++) {
            const i32v a = v[2 * i], b = v[2 * i + 1];
            v[i] = maximum_i32(SHUFFLE(a, b, EACH_LANE(EVEN_LANES)), SHUFFLE(a, b, EACH_LANE(ODD_LANES)));
        }
    return v[0];
}

#endif
