/* Routines: sorting, selection, non-zero positions, box suppression and linear algebra.
 *
 * Include this after tegrad.h. te/ir/routines.py gives the meaning of each routine. Each returns
 * 0 or TG_OUT_OF_MEMORY. Only the reading of keys depends on the element type, so a kernel
 * compiles each algorithm once.
 */
#ifndef TG_ROUTINES_H
#define TG_ROUTINES_H

#include "routines_keys.h"
#include "routines_order.h"

#define TG_REAL float
#define TG_REAL_NAME(name) tg_##name##_f32
#define TG_REAL_BITS uint32_t
#define TG_REAL_ROOT __builtin_sqrtf
#define TG_REAL_SIZE __builtin_fabsf
#define TG_REAL_EPSILON 0x1p-23
#define TG_REAL_DOUBT 0x1p-6f
#include "routines_matrices.h"

#define TG_REAL double
#define TG_REAL_NAME(name) tg_##name##_f64
#define TG_REAL_BITS uint64_t
#define TG_REAL_ROOT __builtin_sqrt
#define TG_REAL_SIZE __builtin_fabs
#define TG_REAL_EPSILON 0x1p-52
#define TG_REAL_DOUBT 0x1p-20
#include "routines_matrices.h"

/* The first `size` positions that hold no zero, then -1s if `pad`. `found` is how many hold one. */
TG_FUNCTION int tg_nonzero(tg_row row, int64_t *positions, int64_t *found, int64_t size, int pad) {
    uint64_t keys[TG_CHUNK];
    int64_t held = 0;
    for (int64_t start = 0; start < row.count && held < size; start += TG_CHUNK) {
        int64_t count = tg_read_keys(row, start, keys);
        uint64_t any = 0;
        for (int64_t i = 0; i < count; i++) any |= keys[i] ^ row.zero;
        for (int64_t i = 0; any && i < count && held < size; i++) {
            positions[held] = start + i;
            held += keys[i] != row.zero;
        }
    }
    *found = held;
    while (pad && held < size) positions[held++] = -1;
    return 0;
}

/* Intersection over union of two boxes, each given as left, top, right, bottom. */
TG_FUNCTION double tg_overlap(const double *a, const double *b) {
    double width = (a[2] < b[2] ? a[2] : b[2]) - (a[0] > b[0] ? a[0] : b[0]);
    double height = (a[3] < b[3] ? a[3] : b[3]) - (a[1] > b[1] ? a[1] : b[1]);
    if (!(width > 0 && height > 0)) return 0;
    double both = width * height;
    return both / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - both);
}

/* A row is (class, score, left, top, right, bottom). `order` must be a permutation of the rows. */
TG_FUNCTION int tg_suppress_f64(const double *rows, const int64_t *order, const double *threshold,
                                uint8_t *is_kept, int64_t *kept, int64_t count, int64_t limit) {
    int64_t held = 0, seen = 0;
    for (int64_t turn = 0; turn < count; turn++) {
        const double *row = rows + 6 * order[turn];
        int keep = row[0] >= 0 && seen++ < limit;
        for (int64_t k = 0; keep && k < held; k++) {
            const double *other = rows + 6 * kept[k];
            keep = !(other[0] == row[0] && tg_overlap(other + 2, row + 2) > *threshold);
        }
        is_kept[order[turn]] = (uint8_t)keep;
        if (keep) kept[held++] = order[turn];
    }
    while (held < count) kept[held++] = -1;
    return 0;
}

#define TG_ROUTINES(tag, type)                                                                  \
    TG_FUNCTION int tg_argsort_##tag(const type *x, int64_t *order, int64_t count) {            \
        return tg_top(tg_row_##tag(x, count), order, count);                                    \
    }                                                                                           \
    TG_FUNCTION int tg_top_##tag(const type *x, int64_t *order, int64_t count, int64_t wanted,  \
                                 int64_t largest) {                                             \
        tg_row row = tg_row_##tag(x, count);                                                    \
        row.flip = largest ? tg_greatest_key(row.bits) : 0;                                     \
        return tg_top(row, order, wanted);                                                      \
    }                                                                                           \
    TG_FUNCTION int tg_select_ranks_##tag(const type *x, const int64_t *ranks,                  \
                                          int64_t *positions, int64_t count, int64_t wanted) {  \
        return tg_select_ranks(tg_row_##tag(x, count), ranks, positions, wanted);               \
    }                                                                                           \
    TG_FUNCTION int tg_nonzero_##tag(const type *x, int64_t *positions, int64_t *found,         \
                                     int64_t count, int64_t size, int64_t pad) {                \
        return tg_nonzero(tg_row_##tag(x, count), positions, found, size, pad != 0);            \
    }

TG_ROUTINES(f16, uint16_t)
TG_ROUTINES(f32, float)
TG_ROUTINES(f64, double)
TG_ROUTINES(i8, int8_t)
TG_ROUTINES(i16, int16_t)
TG_ROUTINES(i32, int32_t)
TG_ROUTINES(i64, int64_t)
TG_ROUTINES(u8, uint8_t)
TG_ROUTINES(u16, uint16_t)
TG_ROUTINES(u32, uint32_t)
TG_ROUTINES(u64, uint64_t)
TG_ROUTINES(b8, uint8_t)

#endif
