/* Template: sin, cos and tan. */

/* Up to here, the parts of pi / 2 leave enough bits even next to a zero of the function. */
#define REDUCIBLE K(BY_WIDTH(0x1p17, 0x1p20))

/* x - n pi / 2 */
TG_INLINE V FN(subtract_quadrants)(V x, V n) {
#if BITS == 32 && !TG_HAS_FMA
    return CONVERT(NAME(subtract_quadrants, f64)(CONVERT(x, TYPE(f64)), CONVERT(n, TYPE(f64))), V);
#else
    static const T parts[] = {TG_JOIN(TG_HALF_PI, _, BITS)};
    TG_UNROLLED(i, BY_WIDTH(3, 4)) x = FMA(n, K(-parts[i]), x);
    return x;
#endif
}

/* |x| = n pi / 2 + r: the sine and cosine of r, and n in the low bits of `quadrant`. */
typedef struct {
    V sin, cos;
    U quadrant;
} FN(angle);

TG_INLINE FN(angle) FN(angle_reduce)(V x) {
    V size = FN(abs)(x);
    V shifted = FMA(size, K(TG_TWO_OVER_PI), K(ROUNDER));
    V r = FN(subtract_quadrants)(size, shifted - K(ROUNDER)), square = r * r;
    return (FN(angle)){FMA(FN(sin_polynomial)(square), square * r, r),
                       FMA(FN(cos_polynomial)(square), square, K(1)), FN(bits)(shifted)};
}

/* sin(quadrant pi / 2 + r) */
TG_INLINE V FN(sin_in_quadrant)(FN(angle) angle, U quadrant) {
    return FN(flip_sign)(BLEND(FN(is_odd)(quadrant), angle.cos, angle.sin), quadrant << (BITS - 2));
}

/* Return `result`, but the library's value in just those lanes where x is huge. */
#define RETURN_OR_LIBM(op, x, result)                                                 \
    I huge = LT(REDUCIBLE, FN(abs)(x));                                               \
    if (__builtin_expect(ANY(huge), 0)) return BLEND(huge, FN(libm_##op)(x), result); \
    return result

TG_FUNCTION V FN(sin)(V x) {
    FN(angle) angle = FN(angle_reduce)(x);
    V result = FN(flip_sign)(FN(sin_in_quadrant)(angle, angle.quadrant), FN(bits)(x));
    RETURN_OR_LIBM(sin, x, result);
}

TG_FUNCTION V FN(cos)(V x) {
    FN(angle) angle = FN(angle_reduce)(x);
    V result = FN(sin_in_quadrant)(angle, angle.quadrant + 1);
    RETURN_OR_LIBM(cos, x, result);
}

TG_FUNCTION V FN(tan)(V x) {
    FN(angle) angle = FN(angle_reduce)(x);
    I odd = FN(is_odd)(angle.quadrant);
    V ratio = BLEND(odd, -angle.cos, angle.sin) / BLEND(odd, angle.sin, angle.cos);
    V result = FN(flip_sign)(ratio, FN(bits)(x));
    RETURN_OR_LIBM(tan, x, result);
}

#undef REDUCIBLE
#undef RETURN_OR_LIBM
