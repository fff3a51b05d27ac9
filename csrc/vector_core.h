/* Template: making, comparing and selecting vectors. */

/* Subtracting zero, unlike adding it, keeps the sign of -0.0. */
TG_INLINE V FN(splat)(T x) { return x - (V){0}; }

TG_INLINE V FN(iota)(void) {
#if TG_LANES == 2
    return (V){0, 1};
#elif TG_LANES == 4
    return (V){0, 1, 2, 3};
#elif TG_LANES == 8
    return (V){0, 1, 2, 3, 4, 5, 6, 7};
#else
    return (V){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
#endif
}

#define COMPARISON(op, symbol)                                                          \
    TG_INLINE I FN(wide_##op)(V a, V b) {                                               \
        FN(pieces) result;                                                              \
        EACH_PIECE(result.mask_piece[i] = (PI)(PIECE(a) symbol PIECE(b)));              \
        return result.whole_mask;                                                       \
    }                                                                                   \
    TG_INLINE M FN(op)(V a, V b) { return CONVERT(FN(wide_##op)(a, b), M); }
COMPARISON(lt, <)
COMPARISON(le, <=)
COMPARISON(eq, ==)
COMPARISON(ne, !=)
#undef COMPARISON

TG_INLINE P FN(piece_blend)(PI on, P a, P b) {
#if defined(__SSE4_2__) || defined(__aarch64__)
    /* This changes no lane, but it is the one spelling that gcc turns into a single blend. */
    on = (PI)(on < 0);
#endif
    return (P)((on & (PI)a) | (~on & (PI)b));
}

TG_INLINE V FN(blend)(I on, V a, V b) {
    BY_PIECE(FN(piece_blend)(MASK_PIECE(on), PIECE(a), PIECE(b)));
}

TG_INLINE V FN(select)(M on, V if_true, V if_false) {
    return FN(blend)(CONVERT(on, I), if_true, if_false);
}

TG_INLINE int FN(wide_any)(I on) {
    PI merged = {0};
    EACH_PIECE(merged |= MASK_PIECE(on));
#if X86_BYTES == 64
    return AVX512_MASK(merged) != 0;
#elif X86_BYTES == 32
    return X86(movmsk, 256)((PF)merged) != 0;
#elif X86_BYTES == 16
    return X86(movmsk, )((PF)merged) != 0;
#elif defined(NEON)
    return ((PI)NEON("umaxv %s0, %1.4s", "w"(merged)))[0] != 0;
#else
    int any = 0;
    TG_UNROLLED(lane, PIECE_LANES) any |= (int)merged[lane];
    return any != 0;
#endif
}
