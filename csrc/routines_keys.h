/* Rows of any element type, read as unsigned keys that order as NumPy sorts.
 *
 * -0.0 has the key of 0.0, and every NaN has the greatest key. Any bool but 0 has the key of 1.
 */
#ifndef TG_ROUTINES_KEYS_H
#define TG_ROUTINES_KEYS_H

#define TG_CHUNK 256 /* keys read at a time */

typedef struct {
    const void *data;
    int64_t count;
    void (*read)(const void *data, int64_t start, int64_t count, uint64_t flip, uint64_t *keys);
    int bits;
    int is_float;
    uint64_t zero; /* the key of 0 */
    uint64_t flip; /* all bits, to reverse the order */
} tg_row;

TG_INLINE uint64_t tg_greatest_key(int bits) { return UINT64_MAX >> (64 - bits); }

/* Read the chunk at `start`, and return its length. */
TG_INLINE int64_t tg_read_keys(tg_row row, int64_t start, uint64_t *keys) {
    int64_t count = row.count - start < TG_CHUNK ? row.count - start : TG_CHUNK;
    row.read(row.data, start, count, row.flip, keys);
    return count;
}

/* `infinity` is the bit pattern of +inf, or 0 for integers. */
#define TG_ROW(tag, width, is_signed, infinity, is_bool)                                    \
    TG_FUNCTION void tg_keys_##tag(const void *data, int64_t start, int64_t count,          \
                                   uint64_t flip, uint64_t *restrict keys) {                \
        typedef uint##width##_t __attribute__((may_alias)) word;                            \
        const word sign = (word)((word)(is_signed) << (width - 1)), ones = (word)-1;        \
        for (int64_t i = 0; i < count; i++) {                                               \
            word bits = ((const word *)data)[start + i], key = bits ^ sign;                 \
            if ((infinity) != 0) {                                                          \
                word size = bits & (word)~sign;                                             \
                key = (word)(bits == size ? sign + size : sign - size);                     \
                key = size > (word)(infinity) ? ones : key;                                 \
            }                                                                               \
            keys[i] = ((is_bool) ? key != 0 : key) ^ flip;                                  \
        }                                                                                   \
    }                                                                                       \
    TG_INLINE tg_row tg_row_##tag(const void *data, int64_t count) {                        \
        uint64_t zero = (uint64_t)(is_signed) << (width - 1);                               \
        return (tg_row){data, count, tg_keys_##tag, width, (infinity) != 0, zero, 0};       \
    }

TG_ROW(f16, 16, 1, 0x7c00, 0)
TG_ROW(f32, 32, 1, 0x7f800000, 0)
TG_ROW(f64, 64, 1, 0x7ff0000000000000, 0)
TG_ROW(i8, 8, 1, 0, 0)
TG_ROW(i16, 16, 1, 0, 0)
TG_ROW(i32, 32, 1, 0, 0)
TG_ROW(i64, 64, 1, 0, 0)
TG_ROW(u8, 8, 0, 0, 0)
TG_ROW(u16, 16, 0, 0, 0)
TG_ROW(u32, 32, 0, 0, 0)
TG_ROW(u64, 64, 0, 0, 0)
TG_ROW(b8, 8, 0, 0, 1)

#endif
