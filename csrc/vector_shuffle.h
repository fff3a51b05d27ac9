/* Template: moving values between lanes, for reductions and transposes. */

/* The lane numbers of a piece. */
TG_INLINE PI FN(piece_iota)(void) {
#define LANE(lane) lane
    return (PI){EACH_LANE};
#undef LANE
}

/* The lanes of a followed by b that `index` names. It should be constant after inlining. */
TG_INLINE P FN(piece_shuffle)(P a, P b, PI index) {
#ifdef __clang__
    P result = a;
    TG_UNROLLED(lane, PIECE_LANES) {
        int from = index[lane] & (PIECE_LANES - 1);
        result[lane] = index[lane] < PIECE_LANES ? a[from] : b[from];
    }
    return result;
#else
    return __builtin_shuffle(a, b, index);
#endif
}

/* Lane k takes the value of lane k ^ step, for a power of two. */
TG_INLINE V FN(exchange)(V x, int step) {
    FN(pieces) from = {x};
    PI index = FN(piece_iota)() ^ (TG_JOIN(int, BITS, _t))(step % PIECE_LANES);
    BY_PIECE(FN(piece_shuffle)(from.piece[i ^ (step / PIECE_LANES)], from.piece[i], index));
}

/* Integers wrap. */
#ifdef IS_FLOAT
TG_INLINE V FN(add)(V a, V b) { return a + b; }
TG_INLINE V FN(multiply)(V a, V b) { return a * b; }
#else
TG_INLINE V FN(add)(V a, V b) { return (V)((U)a + (U)b); }
TG_INLINE V FN(multiply)(V a, V b) { return (V)((U)a * (U)b); }
#endif

/* Fold the upper half onto the lower until one lane is left: the same order on every CPU. */
#define REDUCTION(name, combine)                                  \
    TG_INLINE T FN(name)(V x) {                                   \
        if (TG_LANES > 8) x = FN(combine)(x, FN(exchange)(x, 8)); \
        if (TG_LANES > 4) x = FN(combine)(x, FN(exchange)(x, 4)); \
        if (TG_LANES > 2) x = FN(combine)(x, FN(exchange)(x, 2)); \
        return FN(combine)(x, FN(exchange)(x, 1))[0];             \
    }
REDUCTION(reduce_sum, add)
REDUCTION(reduce_prod, multiply)
REDUCTION(reduce_max, max)
REDUCTION(reduce_min, min)
#undef REDUCTION

#if BITS >= 32
/* One round of a transpose, on each pair of rows `step` apart. Blocks of 16 bytes or more trade
 * places. Smaller steps interleave within 16 bytes instead, which every CPU does cheaply. */
TG_INLINE void FN(transpose_round)(P rows[], int count, int step) {
    enum { GROUP = PIECE_BYTES < 16 ? PIECE_LANES : 128 / BITS };
    PI lane = FN(piece_iota)(), low, high;
    if (step >= GROUP) {
        low = (lane & ~step) + (lane & step) * (PIECE_LANES / step);
        high = low + step;
    } else {
        low = (lane & -GROUP) + ((lane & (GROUP - 1)) >> 1) + (lane & 1) * PIECE_LANES;
        high = low + GROUP / 2;
    }
    TG_UNROLLED(row, count) {
        if (row & step) continue;
        P a = rows[row], b = rows[row + step];
        rows[row] = FN(piece_shuffle)(a, b, low);
        rows[row + step] = FN(piece_shuffle)(a, b, high);
    }
}

TG_INLINE void FN(transpose)(V rows[TG_LANES]) {
    FN(pieces) result[TG_LANES];
    TG_UNROLLED(i, PIECES) TG_UNROLLED(j, PIECES) {
        P block[PIECE_LANES];
        TG_UNROLLED(row, PIECE_LANES) block[row] = PIECE(rows[j * PIECE_LANES + row]);
        if (PIECE_LANES > 8) FN(transpose_round)(block, PIECE_LANES, 8);
        if (PIECE_LANES > 4) FN(transpose_round)(block, PIECE_LANES, 4);
        if (PIECE_LANES > 2) FN(transpose_round)(block, PIECE_LANES, 2);
        FN(transpose_round)(block, PIECE_LANES, 1);
        TG_UNROLLED(row, PIECE_LANES) result[i * PIECE_LANES + row].piece[j] = block[row];
    }
    TG_UNROLLED(row, TG_LANES) rows[row] = result[row].whole;
}
#endif
