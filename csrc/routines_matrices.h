/* Template: factorisations and solutions of dense matrices of TG_REAL, in row-major order.
 *
 * te/ir/matrix_routines.py gives their meaning. They look left, one strip of columns at a time, and
 * take memory only to examine a doubtful pivot.
 */
#ifndef TG_TILE_ROWS
#define TG_TILE_ROWS 4
#define TG_WIDEST_STRIP 16 /* columns */
#define TG_ROW_BITS 24     /* of a candidate for a pivot, below the leading bits of its size */
#define TG_NOISE_MARGIN 4  /* this and the next as in te/ir/matrix_routines.py */
#define TG_ROUNDINGS_PER_ERROR 12
#define TG_TRIANGLE TG_REAL_NAME(triangle)

TG_INLINE int64_t tg_row_of(uint64_t candidate) { return ~candidate & ((1 << TG_ROW_BITS) - 1); }

/* Run `step(width)` on strips that cover `count` columns, with `start` at the first of each. */
#define TG_STRIPS_OF(width, count, step)                                                       \
    for (; width * sizeof(TG_REAL) <= TG_REGISTER_BYTES && start + width <= (count); start += width) \
        step(width)
#define TG_EACH_STRIP(count, step)     \
    do {                               \
        int64_t start = 0;             \
        TG_STRIPS_OF(16, count, step); \
        TG_STRIPS_OF(8, count, step);  \
        TG_STRIPS_OF(4, count, step);  \
        TG_STRIPS_OF(2, count, step);  \
        TG_STRIPS_OF(1, count, step);  \
    } while (0)
#define TG_ON_STRIP(name, width) TG_JOIN(TG_REAL_NAME(name), x, width)
#endif

/* A lower triangle. Other steps make it the transpose of one, or one read from its far corner. */
typedef struct {
    const TG_REAL *corner;
    int64_t down, across;
    int is_unit;
} TG_TRIANGLE;

static const TG_REAL TG_REAL_NAME(ramp)[2 * TG_WIDEST_STRIP]
    __attribute__((unused)) = {[TG_WIDEST_STRIP ... 2 * TG_WIDEST_STRIP - 1] = 1};

/* The better pivot: NaN, else the greater in size, else the earlier. */
TG_INLINE uint64_t TG_REAL_NAME(better)(uint64_t best, TG_REAL value, int64_t row) {
    union { TG_REAL value; TG_REAL_BITS bits; } size = {value};
    uint64_t leading = (uint64_t)size.bits << (65 - 8 * sizeof value);
    uint64_t candidate = (leading | ((1 << TG_ROW_BITS) - 1)) - (uint64_t)row;
    return candidate > best ? candidate : best;
}

TG_INLINE void TG_REAL_NAME(swap)(TG_REAL *a, TG_REAL *b, int64_t count);

#define TG_WIDTH 1
#include "routines_strips.h"
#define TG_WIDTH 2
#include "routines_strips.h"
#define TG_WIDTH 4
#include "routines_strips.h"
#define TG_WIDTH 8
#include "routines_strips.h"
#define TG_WIDTH 16
#include "routines_strips.h"

TG_INLINE void TG_REAL_NAME(swap)(TG_REAL *a, TG_REAL *b, int64_t count) {
#define TG_STEP(width)                                                                    \
    {                                                                                     \
        TG_ON_STRIP(strip, width) *p = (void *)(a + start), *q = (void *)(b + start), t = *p; \
        *p = *q, *q = t;                                                                  \
    }
    TG_EACH_STRIP(count, TG_STEP);
#undef TG_STEP
}

TG_INLINE void TG_REAL_NAME(copy)(TG_REAL *to, const TG_REAL *from, int64_t count) {
    __builtin_memcpy(to, from, (size_t)count * sizeof *to);
}

TG_APART int TG_REAL_NAME(undefined)(TG_REAL *x, int64_t count) {
    for (int64_t i = 0; i < count; i++) x[i] = NAN;
    return 0;
}

/* Solve in place for the `columns` of x, by one triangle of a or by its transpose. */
TG_FUNCTION void TG_REAL_NAME(substitute)(const TG_REAL *a, TG_REAL *x, int64_t n, int64_t columns,
                                          int upper, int transposed, int is_unit) {
    TG_TRIANGLE t = {a, transposed ? 1 : n, transposed ? n : 1, is_unit};
    int64_t step = columns;
    if (n && upper != transposed) {
        t = (TG_TRIANGLE){a + n * n - 1, -t.down, -t.across, is_unit};
        x += (n - 1) * columns, step = -columns;
    }
#define TG_STEP(width) TG_ON_STRIP(substitute, width)(t, x + start, step, n, n)
    TG_EACH_STRIP(columns, TG_STEP);
#undef TG_STEP
}

/* How much of pivot `last`'s error each step of the elimination can make, on the side of t. */
TG_APART void TG_REAL_NAME(sensitivity)(TG_TRIANGLE t, int64_t last, double *v, double *squares) {
    for (int64_t m = last; m >= 0; m--) {
        double own = t.is_unit ? 1 : t.corner[m * (t.down + t.across)], total = 0, sum = 0;
        for (int64_t i = m + 1; i <= last; i++) {
            double term = t.corner[i * t.down + m * t.across] * v[i];
            total += term, sum += term * term;
        }
        v[m] = m == last ? 1 : -total / own;
        squares[m] = sum + own * v[m] * own * v[m];
    }
}

/* Whether rounding alone could have made pivot k of left * transpose(right), or -1 for no memory. */
TG_APART int TG_REAL_NAME(is_noise)(TG_TRIANGLE left, TG_TRIANGLE right, int64_t k) {
    double *v = tg_allocate(3 * (k + 1), sizeof *v), total = 0;
    if (!v) return -1;
    double *rows = v + k + 1, *columns = rows + k + 1;
    TG_REAL_NAME(sensitivity)(left, k, v, rows);
    TG_REAL_NAME(sensitivity)(right, k, v, columns);
    for (int64_t m = 0; m <= k; m++) total += rows[m] / rows[k] * (columns[m] / columns[k]);
    free(v);
    if (!left.is_unit) total *= 1 + (double)k / TG_ROUNDINGS_PER_ERROR;
    return TG_NOISE_MARGIN * TG_REAL_EPSILON * __builtin_sqrt(total) >= 1;
}

TG_FUNCTION int TG_REAL_NAME(cholesky)(const TG_REAL *a, TG_REAL *r, int64_t n) {
    for (int64_t i = 0; i < n; i++)
        for (int64_t j = i; j < n; j++)
            r[i * n + j] = r[j * n + i] = a[i * n + j] / 2 + a[j * n + i] / 2;
#define TG_STEP(width) \
    if (!TG_ON_STRIP(cholesky, width)(r, n, start)) return TG_REAL_NAME(undefined)(r, n * n)
    TG_EACH_STRIP(n, TG_STEP);
#undef TG_STEP
    TG_REAL least = 1, volume = 1;
    int64_t weakest = 0;
    for (int64_t i = 0; i < n; i++) {
        TG_REAL root = r[i * n + i], kept = root * root / a[i * n + i];
        if (kept < least) least = kept, weakest = i;
        if (volume >= TG_REAL_DOUBT * TG_REAL_DOUBT) volume *= kept;
        for (int64_t j = i + 1; j < n; j++) r[j * n + i] = r[i * n + j], r[i * n + j] = 0;
    }
    if (volume >= TG_REAL_DOUBT * TG_REAL_DOUBT) return 0;
    TG_TRIANGLE factor = {r, n, 1, 0};
    int noise = TG_REAL_NAME(is_noise)(factor, factor, weakest);
    if (!noise && weakest < n - 1) noise = TG_REAL_NAME(is_noise)(factor, factor, n - 1);
    return noise < 0 ? TG_OUT_OF_MEMORY : noise ? TG_REAL_NAME(undefined)(r, n * n) : 0;
}

TG_FUNCTION int TG_REAL_NAME(lu)(const TG_REAL *a, TG_REAL *lu, int64_t *swaps, TG_REAL *sign,
                                 int64_t n) {
    TG_REAL_NAME(copy)(lu, a, n * n);
    TG_REAL stop = 1;
#define TG_STEP(width) \
    if (stop == 1) stop = TG_ON_STRIP(lu, width)(lu, swaps, n, start)
    TG_EACH_STRIP(n, TG_STEP);
#undef TG_STEP
    int is_negative = 0;
    for (int64_t k = 0; stop == 1 && k < n; k++) {
        TG_REAL pivot = lu[k * n + k], limit = TG_REAL_SIZE(pivot) / TG_REAL_DOUBT;
        int is_doubtful = 0;
        for (int64_t m = 0; m < k; m++) is_doubtful |= TG_REAL_SIZE(lu[m * n + k]) > limit;
        is_negative ^= (pivot < 0) ^ (swaps[k] != k);
        if (!is_doubtful) continue;
        int noise = TG_REAL_NAME(is_noise)((TG_TRIANGLE){lu, n, 1, 1}, (TG_TRIANGLE){lu, 1, n, 0}, k);
        if (noise < 0) return TG_OUT_OF_MEMORY;
        if (noise) stop = 0;
    }
    *sign = stop == 1 ? 1 - 2 * is_negative : stop == 0 ? 0 : NAN;
    if (stop == 1) return 0;
    for (int64_t i = 0; i < n * n; i++) *sign += a[i] - a[i]; /* a NaN may lie behind a zero pivot */
    for (int64_t k = 0; k < n; k++) swaps[k] = k;
    return TG_REAL_NAME(undefined)(lu, n * n);
}

TG_FUNCTION int TG_REAL_NAME(solve_lu)(const TG_REAL *b, const TG_REAL *lu, const int64_t *swaps,
                                       TG_REAL *x, int64_t n, int64_t columns, int64_t transposed) {
    TG_REAL_NAME(copy)(x, b, n * columns);
    for (int64_t k = 0; !transposed && k < n; k++)
        TG_REAL_NAME(swap)(x + k * columns, x + swaps[k] * columns, columns);
    for (int turn = 0; turn < 2; turn++) {
        int upper = turn != transposed;
        TG_REAL_NAME(substitute)(lu, x, n, columns, upper, transposed != 0, !upper);
    }
    for (int64_t k = n - 1; transposed && k >= 0; k--)
        TG_REAL_NAME(swap)(x + k * columns, x + swaps[k] * columns, columns);
    return 0;
}

TG_FUNCTION int TG_REAL_NAME(solve_triangular)(const TG_REAL *b, const TG_REAL *a, TG_REAL *x,
                                               int64_t n, int64_t columns, int64_t transposed,
                                               int64_t upper, int64_t is_unit) {
    for (int64_t k = 0; !is_unit && k < n; k++)
        if (a[k * n + k] == 0) return TG_REAL_NAME(undefined)(x, n * columns);
    TG_REAL_NAME(copy)(x, b, n * columns);
    TG_REAL_NAME(substitute)(a, x, n, columns, upper != 0, transposed != 0, is_unit != 0);
    return 0;
}

#undef TG_REAL
#undef TG_REAL_NAME
#undef TG_REAL_BITS
#undef TG_REAL_ROOT
#undef TG_REAL_SIZE
#undef TG_REAL_EPSILON
#undef TG_REAL_DOUBT
