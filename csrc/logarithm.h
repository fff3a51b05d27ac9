/* Template: log, and the functions that are built on it. */

/* log(x) = n ln(2) + rest, with n whole and |rest| <= ln(2) / 2. */
typedef struct {
    V n, rest;
} FN(log_parts);

/* For a positive, finite x. */
TG_INLINE FN(log_parts) FN(log_reduce)(V x) {
    const T no_fraction = UINT64_C(1) << MANTISSA_BITS;
    I subnormal = LT(x, K(BY_WIDTH(0x1p-126, 0x1p-1022)));
    U bits = FN(bits)(BLEND(subnormal, x * no_fraction, x));

    /* x = 2^n (1 + f), where the offset makes the exponent step at sqrt(2) instead of at 2. */
    U one = FN(bits)(K(1));
    U biased = (bits + (one - FN(bits)(K(TG_SQRT_HALF)))) >> MANTISSA_BITS;
    V f = FN(from_bits)(bits - (biased << MANTISSA_BITS) + one) - K(1);
    V offset = K(no_fraction + EXPONENT_BIAS);
    V n = FN(from_bits)(biased | FN(bits)(K(no_fraction))) -
          BLEND(subnormal, offset + K(MANTISSA_BITS), offset);

    /* log(1 + f) = 2 atanh(s). Its first term 2 s equals f - s f, in which f is exact. */
    V s = f / (K(2) + f), square = s * s;
    return (FN(log_parts)){n, FMA(s, FMA(square, FN(log_polynomial)(square), -f), f)};
}

/* `result` where x is positive and finite, and elsewhere what every logarithm gives. */
TG_INLINE V FN(log_special)(V x, V result) {
    V special = BLEND(EQ(x, K(0)), K(-INFINITY), BLEND(LT(x, K(0)), K(NAN), x));
    return BLEND(LT(K(0), x) & LT(x, K(INFINITY)), result, special);
}

TG_INLINE V FN(log_join)(V n, V rest) {
    return FMA(n, K(TABLE(LN2)[0]), FMA(n, K(TABLE(LN2)[1]), rest));
}

TG_MATH V FN(log)(V x) {
    FN(log_parts) parts = FN(log_reduce)(x);
    return FN(log_special)(x, FN(log_join)(parts.n, parts.rest));
}

TG_FUNCTION V FN(log2)(V x) {
    FN(log_parts) parts = FN(log_reduce)(x);
    return FN(log_special)(x, FMA(parts.rest, K(TG_LOG2_E), parts.n));
}

TG_FUNCTION V FN(log10)(V x) {
    FN(log_parts) parts = FN(log_reduce)(x);
    V small = FMA(parts.rest, K(TG_LOG10_E), parts.n * K(TABLE(LOG10_2)[1]));
    return FN(log_special)(x, FMA(parts.n, K(TABLE(LOG10_2)[0]), small));
}

/* log((1 + x) 2^doublings), with the sign of x. */
TG_INLINE V FN(log1p_doubled)(V x, V doublings) {
    V sum = K(1) + x;
    V lost = x - (sum - K(1));
    FN(log_parts) parts = FN(log_reduce)(sum);
    V result = FN(log_join)(parts.n + doublings, parts.rest + lost / sum);
    return FN(log_special)(sum, FN(copysign)(result, x));
}

TG_FUNCTION V FN(log1p)(V x) { return FN(log1p_doubled)(x, K(-0.0)); }

/* From here on, asinh(x) and acosh(x) are log(2 x), and the square of x is not needed. */
#define LARGE K(0x1p56)

TG_FUNCTION V FN(asinh)(V x) {
    V size = FN(abs)(x);
    V excess = FMA(size, size / (K(1) + FN(sqrt)(FMA(size, size, K(1)))), size);
    I large = LT(LARGE, size);
    V result = FN(log1p_doubled)(BLEND(large, size, excess), BLEND(large, K(1), K(0)));
    return FN(flip_sign)(result, FN(bits)(x));
}

TG_FUNCTION V FN(acosh)(V x) {
    V t = x - K(1), excess = t + FN(sqrt)(FMA(t, t, t + t));
    I large = LT(LARGE, x);
    V result = FN(log1p_doubled)(BLEND(large, x, excess), BLEND(large, K(1), K(0)));
    return BLEND(LT(x, K(1)), K(NAN), result);
}

#undef LARGE

TG_FUNCTION V FN(atanh)(V x) {
    V size = FN(abs)(x), twice = size + size;
    V result = K(0.5) * FN(log1p)(FMA(twice, size / (K(1) - size), twice));
    return FN(flip_sign)(BLEND(LT(K(1), size), K(NAN), result), FN(bits)(x));
}

/* Where the two terms cancel, the error is small beside the larger argument, not the result. */
TG_FUNCTION V FN(logaddexp)(V a, V b) {
    V gap = BLEND(NE(a, b), a - b, K(0)); /* Equal infinities have no difference. */
    return FN(max)(a, b) + FN(log1p)(FN(exp_decay)(gap));
}

#if BITS == 32 && WANTED(TG_F64)
/* exp(y log|x|) in f64, which has the spare bits that a large product needs. */
TG_FUNCTION V FN(power)(V x, V y) {
    V size = FN(abs)(x);
    TYPE(f64) exponent = CONVERT(y, TYPE(f64)) * NAME(log, f64)(CONVERT(size, TYPE(f64)));
    V result = CONVERT(NAME(exp, f64)(exponent), V);
    result = BLEND(EQ(y, K(0)) | EQ(x, K(1)) | (EQ(size, K(1)) & EQ(y, y)), K(1), result);

    V whole = FN(trunc)(y), half = y * K(0.5);
    I odd = EQ(whole, y) & NE(FN(trunc)(half), half);
    result = BLEND(odd, FN(flip_sign)(result, FN(bits)(x)), result);
    return BLEND(NE(whole, y) & LT(x, K(0)) & LT(K(-INFINITY), x), K(NAN), result);
}
#endif
