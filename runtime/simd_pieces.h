// Reads and writes the first `count` bytes of a 128-bit block, for targets without byte masks.
// A constant count leaves two or three plain accesses.
#pragma once

INLINE u64 read_word(const u8 *p, int count) {
    if (count >= 8) return UNALIGNED(u64, p);
    // Two accesses that overlap cover any count between two powers of two.
    if (count > 4) return UNALIGNED(u32, p) | (u64)UNALIGNED(u32, p + count - 4) << 8 * (count - 4);
    if (count == 4) return UNALIGNED(u32, p);
    if (count == 3) return UNALIGNED(u16, p) | (u32)p[2] << 16;
    if (count == 2) return UNALIGNED(u16, p);
    return count == 1 ? p[0] : 0;
}

INLINE void write_word(u8 *p, u64 word, int count) {
    if (count >= 8) {
        UNALIGNED(u64, p) = word;
    } else if (count >= 4) {
        UNALIGNED(u32, p) = (u32)word;
        if (count > 4) UNALIGNED(u32, p + count - 4) = (u32)(word >> 8 * (count - 4));
    } else if (count >= 2) {
        UNALIGNED(u16, p) = (u16)word;
        if (count > 2) p[2] = (u8)(word >> 16);
    } else if (count == 1) {
        p[0] = (u8)word;
    }
}

INLINE block64 read_pieces(const u8 *p, int count) {
    if (count >= 16) return UNALIGNED(block64, p);
    if (count > 8) return (block64){UNALIGNED(u64, p), read_word(p + 8, count - 8)};
    return (block64){read_word(p, count), 0};
}

INLINE void write_pieces(u8 *p, block64 block, int count) {
    if (count >= 16) {
        UNALIGNED(block64, p) = block;
    } else if (count > 8) {
        UNALIGNED(u64, p) = block[0];
        write_word(p + 8, block[1], count - 8);
    } else {
        write_word(p, block[0], count);
    }
}

// Writes `count` bytes, which must be 0, 4, 8 or 12.
INLINE void write_words(u8 *p, block64 block, int count) {
    if (count & 8) UNALIGNED(u64, p) = block[0];
    if (count & 4) UNALIGNED(u32, p + (count & 8)) = (u32)(count & 8 ? block[1] : block[0]);
}

// One copy of the branches serves every run-time count, which keeps compile time down.
OUT_OF_LINE __attribute__((pure)) block64 read_any_count(const u8 *p, int count) {
    return read_pieces(p, count);
}

OUT_OF_LINE void write_any_count(u8 *p, block64 block, int count) { write_pieces(p, block, count); }

// A run-time count is most often that of a whole vector of `element`-byte values.
INLINE block64 read_block(const u8 *p, int count, int element) {
    if (IS_CONSTANT(count)) return read_pieces(p, count);
    const int whole = LANES * element < 16 ? LANES * element : 16;
    return count == whole ? read_pieces(p, whole) : read_any_count(p, count);
}

INLINE void write_block(u8 *p, block64 block, int count, int element) {
    const int whole = LANES * element < 16 ? LANES * element : 16;
    if (IS_CONSTANT(count)) write_pieces(p, block, count);
    else if (count == whole) write_pieces(p, block, whole);
    else if (element >= 4) write_words(p, block, count);
    else write_any_count(p, block, count);
}
