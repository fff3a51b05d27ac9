/* Template: integer functions, defined for every input. Results wrap, as NumPy's do. */

/* gcc finds no maximum in a blend. Vectors of int32 clamp indices, so they get its builtins. */
#if TG_LANES > 1 && defined(IS_SIGNED) && BITS == 32 && X86_BYTES == 64 && !defined(__clang__)
TG_INLINE V FN(max)(V a, V b) { return __builtin_ia32_pmaxsd512_mask(a, b, a, -1); }
TG_INLINE V FN(min)(V a, V b) { return __builtin_ia32_pminsd512_mask(a, b, a, -1); }
#elif TG_LANES > 1 && defined(IS_SIGNED) && BITS == 32 && X86_BYTES == 32 && !defined(__clang__)
TG_INLINE V FN(max)(V a, V b) { BY_PIECE(__builtin_ia32_pmaxsd256(PIECE(a), PIECE(b))); }
TG_INLINE V FN(min)(V a, V b) { BY_PIECE(__builtin_ia32_pminsd256(PIECE(a), PIECE(b))); }
#else
TG_INLINE V FN(max)(V a, V b) { return BLEND(LT(a, b), b, a); }
TG_INLINE V FN(min)(V a, V b) { return BLEND(LT(b, a), b, a); }
#endif

#ifdef IS_SIGNED
TG_INLINE V FN(abs)(V x) { return BLEND(LT(x, K(0)), (V)(-(U)x), x); }
TG_INLINE V FN(sign)(V x) { return FN(max)(FN(min)(x, K(1)), K(-1)); }
#else
TG_INLINE V FN(abs)(V x) { return x; }
TG_INLINE V FN(sign)(V x) { return FN(min)(x, K(1)); }
#endif

/* A count that is negative, or not below the width, shifts every bit out. */
TG_INLINE V FN(shl)(V x, V count) {
    V valid = count & (BITS - 1);
    return BLEND(EQ(count, valid), (V)((U)x << (U)valid), K(0));
}

TG_INLINE V FN(shr)(V x, V count) {
    V valid = count & (BITS - 1);
#ifdef IS_SIGNED
    return x >> BLEND(EQ(count, valid), valid, K(BITS - 1));
#else
    return BLEND(EQ(count, valid), x >> valid, K(0));
#endif
}

#if TG_LANES == 1
/* The quotient rounds down, x // 0 and x % 0 are 0, and MIN // -1 is MIN. */
TG_INLINE T FN(floordiv)(T a, T b) {
    if (b == 0) return 0;
#ifdef IS_SIGNED
    if (b == -1) return (T)(-(U)a);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
#else
    return a / b;
#endif
}

TG_INLINE T FN(mod)(T a, T b) {
    if (b == 0) return 0;
#ifdef IS_SIGNED
    if (b == -1) return 0;
    T rest = a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
#else
    return a % b;
#endif
}

TG_FUNCTION T FN(power)(T base, T exponent) {
#ifdef IS_SIGNED
    if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
#endif
    uint64_t result = 1, square = (uint64_t)base;
    for (; exponent; exponent >>= 1, square *= square)
        if (exponent & 1) result *= square;
    return (T)result;
}
#else
BY_LANE(floordiv)
BY_LANE(mod)
BY_LANE(power)
#endif

/* tg_to_INT_FLOAT truncates. NaN and values out of range give the least value of the integer type,
 * which for an unsigned type is 0. They are replaced first, because C leaves their cast undefined. */
#ifdef IS_SIGNED
#define LEAST (-(double)(UINT64_C(1) << (BITS - 1)))
#define BEYOND (-LEAST)
#else
#define LEAST 0.0
#define BEYOND (2.0 * (double)(UINT64_C(1) << (BITS - 1)))
#endif
#if BITS < 32
#define TRUNCATE(x) CONVERT(CONVERT(x, TYPE(i32)), V)
#else
#define TRUNCATE(x) CONVERT(x, V)
#endif
#define CAST_FROM(tag)                                                  \
    TG_INLINE V TG_JOIN(TG_JOIN(tg_to_, TAG, _), SUFFIX(tag), )(TYPE(tag) x) { \
        return TRUNCATE(NAME(or_least, tag)(x, LEAST, BEYOND));         \
    }
#if WANTED(TG_F32)
CAST_FROM(f32)
#endif
#if WANTED(TG_F64)
CAST_FROM(f64)
#endif
#undef LEAST
#undef BEYOND
#undef TRUNCATE
#undef CAST_FROM
