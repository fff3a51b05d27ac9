/* Template: the float functions of floating.h that map to vector instructions.
 *
 * In x86 builtins, a mask of -1 means every lane, and a last operand of 4 the current rounding.
 */

TG_INLINE P FN(piece_fma)(P a, P b, P c) {
#if !TG_HAS_FMA
    return a * b + c;
#elif TG_HAS_BUILTIN(__builtin_elementwise_fma)
    return __builtin_elementwise_fma(a, b, c);
#elif X86_BYTES == 64
    return X86(vfmadd, 512_mask)(a, b, c, -1, 4);
#elif X86_BYTES == 32
    return X86(vfmadd, 256)(a, b, c);
#elif X86_BYTES == 16
    return X86(vfmadd, )(a, b, c);
#else
    TG_UNROLLED(lane, PIECE_LANES) c[lane] = LIBM(fma)(a[lane], b[lane], c[lane]);
    return c;
#endif
}

TG_INLINE V FN(fma)(V a, V b, V c) { BY_PIECE(FN(piece_fma)(PIECE(a), PIECE(b), PIECE(c))); }

/* clang merges a blend into the instruction before it, where gcc needs the masked builtin. */
TG_INLINE V FN(fma_if)(M on, V a, V b, V c) {
    I wide = CONVERT(on, I);
#if !defined(AVX512) || defined(__clang__)
    return BLEND(wide, FMA(a, b, c), c);
#elif X86_BYTES == 64
    BY_PIECE(X86(vfmadd, 512_mask3)(PIECE(a), PIECE(b), PIECE(c), AVX512_MASK(MASK_PIECE(wide)), 4));
#elif X86_BYTES == 32
    BY_PIECE(X86(vfmadd, 256_mask3)(PIECE(a), PIECE(b), PIECE(c), AVX512_MASK(MASK_PIECE(wide))));
#else
    BY_PIECE(X86(vfmadd, 128_mask3)(PIECE(a), PIECE(b), PIECE(c), AVX512_MASK(MASK_PIECE(wide))));
#endif
}

TG_INLINE P FN(piece_sqrt)(P x) {
#if TG_HAS_BUILTIN(__builtin_elementwise_sqrt)
    return __builtin_elementwise_sqrt(x);
#elif X86_BYTES == 64 && defined(__clang__)
    return X86(sqrt, 512)(x, 4);
#elif X86_BYTES == 64
    return X86(sqrt, 512_mask)(x, x, -1, 4);
#elif X86_BYTES == 32
    return X86(sqrt, 256)(x);
#elif X86_BYTES == 16
    return X86(sqrt, )(x);
#elif defined(NEON)
    return NEON1("fsqrt", x);
#else
    TG_UNROLLED(lane, PIECE_LANES) x[lane] = LIBM(sqrt)(x[lane]);
    return x;
#endif
}

TG_INLINE V FN(sqrt)(V x) { BY_PIECE(FN(piece_sqrt)(PIECE(x))); }

/* clang finds the x86 maximum and minimum in a blend, and gcc does not. */
#if !X86_BYTES || defined(__clang__)
TG_INLINE V FN(at_least)(V limit, V x) { return BLEND(LT(x, limit), limit, x); }
TG_INLINE V FN(at_most)(V limit, V x) { return BLEND(LT(limit, x), limit, x); }
#else
#if X86_BYTES == 64
#define EXTREME(op, a, b) X86(op, 512_mask)(a, b, a, -1, 4)
#elif X86_BYTES == 32
#define EXTREME(op, a, b) X86(op, 256)(a, b)
#else
#define EXTREME(op, a, b) X86(op, )(a, b)
#endif
TG_INLINE V FN(at_least)(V limit, V x) { BY_PIECE(EXTREME(max, PIECE(limit), PIECE(x))); }
TG_INLINE V FN(at_most)(V limit, V x) { BY_PIECE(EXTREME(min, PIECE(limit), PIECE(x))); }
#undef EXTREME
#endif

#if X86_BYTES == 64 && !defined(__clang__)
/* Two instructions: find the lanes of a that are ordered (predicate 7), and change only those. */
#define EXTREME(op, a, b) X86(op, 512_mask)(a, b, a, X86(cmp, 512_mask)(a, a, 7, -1, 4), 4)
TG_INLINE V FN(max)(V a, V b) { BY_PIECE(EXTREME(max, PIECE(a), PIECE(b))); }
TG_INLINE V FN(min)(V a, V b) { BY_PIECE(EXTREME(min, PIECE(a), PIECE(b))); }
#undef EXTREME
#elif defined(NEON)
TG_INLINE V FN(max)(V a, V b) { BY_PIECE(NEON2("fmax", PIECE(a), PIECE(b))); }
TG_INLINE V FN(min)(V a, V b) { BY_PIECE(NEON2("fmin", PIECE(a), PIECE(b))); }
#elif defined(AVX512)
TG_INLINE V FN(max)(V a, V b) { return BLEND(EQ(a, a), FN(at_least)(a, b), a); }
TG_INLINE V FN(min)(V a, V b) { return BLEND(EQ(a, a), FN(at_most)(a, b), a); }
#else
/* A lane of all ones is a NaN, and an `or` is cheaper than a blend. */
TG_INLINE V FN(max)(V a, V b) { return (V)((I)FN(at_least)(a, b) | NE(a, a)); }
TG_INLINE V FN(min)(V a, V b) { return (V)((I)FN(at_most)(a, b) | NE(a, a)); }
#endif

#if X86_BYTES && defined(__SSE4_1__)
/* Modes 8 to 11 round to even, down, up and towards zero, and raise no exception. */
#if X86_BYTES == 64
#define ROUND(x, mode) X86(rndscale, _mask)(x, mode, x, -1, 4)
#elif X86_BYTES == 32
#define ROUND(x, mode) X86(round, 256)(x, mode)
#else
#define ROUND(x, mode) X86(round, )(x, mode)
#endif
TG_INLINE V FN(round)(V x) { BY_PIECE(ROUND(PIECE(x), 8)); }
TG_INLINE V FN(floor)(V x) { BY_PIECE(ROUND(PIECE(x), 9)); }
TG_INLINE V FN(ceil)(V x) { BY_PIECE(ROUND(PIECE(x), 10)); }
TG_INLINE V FN(trunc)(V x) { BY_PIECE(ROUND(PIECE(x), 11)); }
#undef ROUND
#elif defined(NEON)
TG_INLINE V FN(round)(V x) { BY_PIECE(NEON1("frintn", PIECE(x))); }
TG_INLINE V FN(floor)(V x) { BY_PIECE(NEON1("frintm", PIECE(x))); }
TG_INLINE V FN(ceil)(V x) { BY_PIECE(NEON1("frintp", PIECE(x))); }
TG_INLINE V FN(trunc)(V x) { BY_PIECE(NEON1("frintz", PIECE(x))); }
#else
TG_INLINE V FN(round)(V x) {
    V size = FN(abs)(x), no_fraction = K(UINT64_C(1) << MANTISSA_BITS);
    return BLEND(LT(size, no_fraction), FN(copysign)(size + no_fraction - no_fraction, x), x);
}

TG_INLINE V FN(floor)(V x) {
    V nearest = FN(round)(x);
    return nearest - BLEND(LT(x, nearest), K(1), K(0));
}

TG_INLINE V FN(ceil)(V x) { return -FN(floor)(-x); }
TG_INLINE V FN(trunc)(V x) { return FN(copysign)(FN(floor)(FN(abs)(x)), x); }
#endif
