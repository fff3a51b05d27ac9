/* Template: the steps of a factorisation, on a strip of TG_WIDTH columns that is one vector wide.
 *
 * No product is fused with a sum, so that every width gives the same bits.
 */
#define TG_STRIP(name) TG_JOIN(TG_REAL_NAME(name), x, TG_WIDTH)
#define TG_V TG_STRIP(strip)
#define TG_AT(pointer) (*(TG_V *)(pointer))

#if TG_WIDTH == 1
typedef TG_REAL TG_V;
#else
typedef TG_REAL TG_V
    __attribute__((vector_size(TG_WIDTH * sizeof(TG_REAL)), aligned(sizeof(TG_REAL)), may_alias));
#endif

/* Rows `first` to `first + count` lose their multiples of the first `known`. If they follow
 * straight on, they are solved for too. */
TG_INLINE void TG_STRIP(rows)(TG_TRIANGLE t, TG_REAL *x, int64_t step, int64_t first, int count,
                              int64_t known, int solves) {
    const TG_REAL *row = t.corner + first * t.down;
    TG_V held[TG_TILE_ROWS];
    TG_UNROLLED(i, count) held[i] = TG_AT(x + (first + i) * step);
    for (int64_t k = 0; k < known; k++) {
        TG_V earlier = TG_AT(x + k * step);
        TG_UNROLLED(i, count) held[i] -= row[i * t.down + k * t.across] * earlier;
    }
    if (solves) TG_UNROLLED(i, count) {
        TG_UNROLLED(k, i) held[i] -= row[i * t.down + (first + k) * t.across] * held[k];
        if (!t.is_unit) held[i] /= row[i * t.down + (first + i) * t.across];
    }
    TG_UNROLLED(i, count) TG_AT(x + (first + i) * step) = held[i];
}

/* Forward substitution on the first `solved` rows of x, which are then eliminated from the rest. */
TG_INLINE void TG_STRIP(substitute)(TG_TRIANGLE t, TG_REAL *x, int64_t step, int64_t solved,
                                    int64_t rows) {
    for (int64_t i = 0; solved && i < rows;) {
        int solves = i < solved;
        if (i + TG_TILE_ROWS <= (solves ? solved : rows)) {
            TG_STRIP(rows)(t, x, step, i, TG_TILE_ROWS, solves ? i : solved, solves);
            i += TG_TILE_ROWS;
        } else {
            TG_STRIP(rows)(t, x, step, i, 1, solves ? i : solved, solves);
            i += 1;
        }
    }
}

/* Extend r, with transpose(r) * r = a, to the strip at `start`. Returns whether a is definite. */
TG_INLINE int TG_STRIP(cholesky)(TG_REAL *r, int64_t n, int64_t start) {
    TG_STRIP(substitute)((TG_TRIANGLE){r, 1, n, 0}, r + start, n, start, start + TG_WIDTH);
    for (int64_t j = start; j < start + TG_WIDTH; j++) {
        TG_REAL pivot = r[j * n + j], root = TG_REAL_ROOT(pivot);
        if (!(pivot > 0 && pivot < INFINITY)) return 0;
        TG_V row = TG_AT(r + j * n + start) /= root;
        for (int64_t i = j + 1; i < start + TG_WIDTH; i++)
            TG_AT(r + i * n + start) -= r[j * n + i] * row;
        r[j * n + j] = root;
    }
    return 1;
}

/* Extend the factors in a to the strip at `start`. Returns the first pivot that is zero or is not
 * finite, or else 1. */
TG_INLINE TG_REAL TG_STRIP(lu)(TG_REAL *a, int64_t *swaps, int64_t n, int64_t start) {
    TG_REAL *strip = a + start;
    TG_STRIP(substitute)((TG_TRIANGLE){a, n, 1, 1}, strip, n, start, n);
    uint64_t best = 0;
    for (int64_t i = start; i < n; i++) best = TG_REAL_NAME(better)(best, strip[i * n], i);
    for (int lane = 0; lane < TG_WIDTH; lane++) {
        int64_t j = start + lane, chosen = swaps[j] = tg_row_of(best);
        TG_REAL pivot = strip[chosen * n + lane], inverse = 1 / pivot;
        if (pivot == 0 || pivot - pivot != 0) return pivot;
        TG_V row = TG_AT(strip + chosen * n);
        TG_REAL_NAME(swap)(a + j * n, a + chosen * n, n);
        const TG_REAL *ones_after = TG_REAL_NAME(ramp) + TG_WIDEST_STRIP - 1 - lane;
        TG_V here = TG_AT(ones_after + 1) - TG_AT(ones_after), scale = 1 - here + here * inverse;
        row *= TG_AT(ones_after);
        best = 0;
        for (int64_t i = j + 1; i < n; i++) {
            TG_REAL *own = strip + i * n;
            TG_AT(own) = TG_AT(own) * scale - own[lane] * inverse * row;
            best = TG_REAL_NAME(better)(best, own[(lane + 1) % TG_WIDTH], i);
        }
    }
    return 1;
}

#undef TG_STRIP
#undef TG_V
#undef TG_AT
#undef TG_WIDTH
