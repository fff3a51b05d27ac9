/* Template: exp, and the functions that are built on it. */

/* Beyond these, exp rounds to 0 and exp / 2 overflows. */
#define UNDERFLOW K(BY_WIDTH(-104, -746))
#define OVERFLOW K(BY_WIDTH(90, 711))
/* Beyond this, 2 exp(-x) is lost beside 1. */
#define SATURATION K(BY_WIDTH(19, 40))

/* x = n ln(2) + r, with n whole and |r| <= ln(2) / 2. `biased` is n as two_to takes it. */
typedef struct {
    V n, r;
    U biased;
} FN(exp_parts);

TG_INLINE FN(exp_parts) FN(exp_reduce)(V x) {
    V rounder = K(ROUNDER + EXPONENT_BIAS);
    V shifted = FMA(x, K(TG_LOG2_E), rounder);
    V n = shifted - rounder;
    V r = FMA(n, K(-TABLE(LN2)[1]), FMA(n, K(-TABLE(LN2)[0]), x));
    return (FN(exp_parts)){n, r, FN(bits)(shifted)};
}

TG_INLINE V FN(exp_reduced)(V r) { return FMA(FMA(FN(exp_polynomial)(r), r, K(1)), r, K(1)); }
TG_INLINE V FN(expm1_reduced)(V r) { return FMA(FN(exp_polynomial)(r), r * r, r); }

/* exp(x), for UNDERFLOW <= x <= OVERFLOW or NaN. */
TG_INLINE V FN(exp_in_range)(V x) {
    FN(exp_parts) parts = FN(exp_reduce)(x);
    return FN(scale)(FN(exp_reduced)(parts.r), parts.n);
}

/* expm1(x), for |x| <= SATURATION or NaN. The sign of a zero is lost. */
TG_INLINE V FN(expm1_in_range)(V x) {
    FN(exp_parts) parts = FN(exp_reduce)(x);
    V power = FN(two_to)(parts.biased);
    return FMA(FN(expm1_reduced)(parts.r), power, power - K(1));
}

/* x 2^n, or 0 where that is known to underflow, as for a masked score. It is scaled from 0, since on
 * Intel's cores an instruction that underflows takes as long as a hundred others. */
TG_INLINE V FN(scale_unless)(I vanishes, V x, V n) { return FN(scale)(BLEND(vanishes, K(0), x), n); }

/* exp(x), for x <= OVERFLOW or NaN. */
TG_INLINE V FN(exp_bounded)(V x) {
#ifdef AVX512
    FN(exp_parts) parts = FN(exp_reduce)(x); /* its scale takes any n */
#else
    FN(exp_parts) parts = FN(exp_reduce)(FN(at_least)(UNDERFLOW, x));
#endif
    return FN(scale_unless)(LE(x, UNDERFLOW), FN(exp_reduced)(parts.r), parts.n);
}

/* exp(-|x|) */
TG_INLINE V FN(exp_decay)(V x) { return FN(exp_bounded)(FN(from_bits)(FN(bits)(x) | SIGN_BIT)); }

/* exp(|x|) / 2, which is still finite where exp has just overflowed. */
TG_INLINE V FN(half_exp)(V x) {
    FN(exp_parts) parts = FN(exp_reduce)(FN(at_most)(OVERFLOW, FN(abs)(x)));
    return FN(scale)(FN(exp_reduced)(parts.r), parts.n - K(1));
}

TG_MATH V FN(exp)(V x) { return FN(exp_bounded)(FN(at_most)(OVERFLOW, x)); }

TG_MATH V FN(exp2)(V x) {
    V least = K(BY_WIDTH(-151, -1076));
    x = FN(at_least)(least, FN(at_most)(K(EXPONENT_BIAS + 2), x));
    V n = (x + K(ROUNDER)) - K(ROUNDER);
    return FN(scale_unless)(LE(x, least), FN(exp_reduced)((x - n) * K(TG_LN_2)), n);
}

TG_MATH V FN(sigmoid)(V x) {
    V decay = FN(exp_decay)(x);
    return BLEND(LT(x, K(0)), decay, K(1)) / (K(1) + decay);
}

TG_MATH V FN(tanh)(V x) {
    V t = FN(expm1_in_range)(FN(at_most)(SATURATION, FN(abs)(x + x)));
    return FN(flip_sign)(t / (t + K(2)), FN(bits)(x));
}

/* 2^n (expm1(r) + 1 - 2^-n), in which 2^n alone may overflow before the result does. */
TG_FUNCTION V FN(expm1)(V x) {
    FN(exp_parts) parts = FN(exp_reduce)(FN(at_least)(-SATURATION, FN(at_most)(OVERFLOW, x)));
    V inverse = FN(two_to)(FN(bits)(K(ROUNDER + EXPONENT_BIAS) - FN(at_most)(K(64), parts.n)));
    V result = FN(scale)(FN(expm1_reduced)(parts.r) + (K(1) - inverse), parts.n);
    /* Scaling in two steps could round a subnormal. */
    return BLEND(LT(FN(abs)(x), K(0x1p-60)), x, result);
}

TG_FUNCTION V FN(sinh)(V x) {
    V size = FN(abs)(x);
    V t = FN(expm1_in_range)(FN(at_most)(SATURATION, size));
    V result = BLEND(LT(size, SATURATION), K(0.5) * (t + t / (t + K(1))), FN(half_exp)(x));
    return FN(flip_sign)(result, FN(bits)(x));
}

TG_FUNCTION V FN(cosh)(V x) {
    V half = FN(half_exp)(x);
    return half + K(0.25) / half;
}

TG_FUNCTION V FN(erf)(V x) {
    V size = FN(at_most)(K(BY_WIDTH(4, 6)), FN(abs)(x));
    V inner = FMA(FN(erf_polynomial)(size * size), size, size);
    V outer = K(1) - FN(exp_in_range)(FN(erfc_polynomial)(size - K(1)));
    return FN(flip_sign)(BLEND(LT(size, K(1)), inner, outer), FN(bits)(x));
}

#undef UNDERFLOW
#undef OVERFLOW
#undef SATURATION
