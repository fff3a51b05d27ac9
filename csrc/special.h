/* Template: erfc, erfinv, and the logarithm of the gamma function with its derivatives.
 *
 * A rare range is computed only if some lane is in it, which changes no other lane.
 */
POLYNOMIAL(scaled_erfc_polynomial, SCALED_ERFC)
POLYNOMIAL(erfinv_polynomial, ERFINV)
POLYNOMIAL(erfinv_tail_polynomial, ERFINV_TAIL)
POLYNOMIAL(lgamma_polynomial, LGAMMA)
POLYNOMIAL(stirling_polynomial, STIRLING)
POLYNOMIAL(digamma_polynomial, DIGAMMA)
POLYNOMIAL(digamma_tail_polynomial, DIGAMMA_TAIL)
POLYNOMIAL(sinc_polynomial, SINC)

/* Within 6 ulp. */
TG_MATH V FN(erfc)(V x) {
    V most = K(BY_WIDTH(10.2, 27.4)), size = FN(at_most)(most, FN(abs)(x));
    V inverse = K(1) / (size + K(2));
    V scaled = FN(scaled_erfc_polynomial)(FMA(size, inverse, K(-0.5))) * inverse;

    /* exp would magnify the rounding of the square, so that is carried along. */
#if TG_HAS_FMA
    V square = size * size, lost = FMA(size, size, -square);
#else
    V high = FN(from_bits)(FN(bits)(size) >> BY_WIDTH(12, 27) << BY_WIDTH(12, 27));
    V square = size * size, lost = (high * high - square) + (size - high) * (size + high);
#endif
    FN(exp_parts) parts = FN(exp_reduce)(-square);
    V fraction = FMA(FN(expm1_reduced)(parts.r - lost), scaled, scaled);
    V tail = FN(scale_unless)(LE(most, size), fraction, parts.n);
    return BLEND(LT(x, K(0)), K(2) - tail, tail);
}

TG_FUNCTION V FN(erfinv)(V x) {
    const T half = BY_WIDTH(2.5, 3.125);
    V w = -FN(log)((K(1) - x) * (K(1) + x));
    V ratio = FN(erfinv_polynomial)(w - K(half));
    I far = LT(K(2 * half), w);
    if (ANY(far)) {
        V root = FN(sqrt)(w), tail = root * FN(erfinv_tail_polynomial)(K(1) / root - K(0.3125));
        ratio = BLEND(far, BLEND(EQ(w, K(INFINITY)), w, tail), ratio);
    }
    return ratio * x;
}

/* Below SMALL, the functions step up from x to y = x + 1. From LARGE on, they use a series. */
#define SMALL K(0.7)
#define LARGE K(6)

/* For x >= 0, with its logarithm. */
TG_INLINE V FN(positive_lgamma)(V x, V log) {
    I small = LT(x, SMALL), large = LE(LARGE, x);
    V step = BLEND(small, K(1), K(0)), less_one = x + (step - K(1)), less_two = x + (step - K(2));
    V inverse = K(1) / BLEND(large, x, x + (step + K(2)));
    V near = less_one * less_two * FN(lgamma_polynomial)(less_two * inverse);
    V rest = FMA(FN(stirling_polynomial)(inverse * inverse), inverse, K(0.4189385332046727));
    V far = FMA(x - K(0.5), log - K(1), rest);
    return BLEND(large, far, BLEND(small, near - log, near) + K(0));
}

/* Within 6 ulp. For x < 0, the unit is that of the largest of 1, the result and lgamma(1 - x). */
TG_FUNCTION V FN(lgamma)(V x) {
    V size = FN(abs)(x), log = FN(log)(size), result = FN(positive_lgamma)(size, log);
    I negative = LT(x, K(0));
    if (ANY(negative)) {
        V r = FN(abs)(x - FN(round)(x));
        V reflected = -FN(log)(r * FN(sinc_polynomial)(r * r)) - (log + result);
        result = BLEND(negative, BLEND(LT(K(0), r), reflected, K(INFINITY)), result);
    }
    return result;
}

TG_FUNCTION V FN(positive_digamma)(V x) {
    I small = LT(x, SMALL);
    V step = BLEND(small, K(1), K(0)), inverse = K(1) / x;
    V from_zero = (x + (step - K(TABLE(DIGAMMA_ZERO)[0]))) - K(TABLE(DIGAMMA_ZERO)[1]);
    V position = (x + (step - K(2))) / (x + (step + K(2)));
    V result = from_zero / (x + step) * FN(digamma_polynomial)(position);
    result = BLEND(small, result - inverse, result);
    I large = LE(LARGE, x);
    if (!ANY(large)) return result;
    V rest = FMA(FN(digamma_tail_polynomial)(inverse * inverse), inverse, K(0.5));
    return BLEND(large, FMA(-rest, inverse, FN(log)(x)), result);
}

#undef SMALL
#undef LARGE

/* n! / x^(n + 1), given 1 / x. */
TG_INLINE V FN(pole)(int n, V inverse) {
    V result = inverse;
    for (int k = 1; k <= n; k++) result *= K(k) * inverse;
    return result;
}

/* The sum of the poles at 0, -1, -2 and so on: the first few, and the rest by Euler-Maclaurin. */
TG_FUNCTION V FN(positive_polygamma)(int n, V x) {
    static const T bernoulli_over_factorial[] = {
        1.0 / 12, -1.0 / 720, 1.0 / 30240, -1.0 / 1209600, 1.0 / 47900160,
        -691.0 / 1307674368000, 1.0 / 74724249600, -3617.0 / 10670622842880000};
    enum { POLES = BY_WIDTH(5, 12), TERMS = BY_WIDTH(4, 8) };
    if (n == 0) return FN(positive_digamma)(x);
    V inverse = K(1) / (x + K(POLES)), series = K(0);
    for (int j = TERMS; j > 0; j--) {
        V growth = K((n + 2 * j - 2) * (n + 2 * j - 1)) * inverse * inverse;
        series = growth * (series + K(bernoulli_over_factorial[j - 1]));
    }
    V sum = FN(pole)(n - 1, inverse);
    sum = FMA(sum, FMA(K(0.5 * n), inverse, series), sum);
    for (int at = 1 - POLES; at <= 0; at++) sum += FN(pole)(n, K(1) / (x - K(at)));
    return n & 1 ? sum : -sum;
}

/* The poles nearest to a negative x are those of r and of 1 - r, where r is its distance from a
 * whole number. Less those of 1 - x, which lie to the right of 0, that is all of them. */
TG_FUNCTION V FN(of_order)(int n, V x) {
    V result = FN(positive_polygamma)(n, x);
    I negative = LT(x, K(0));
    if (!ANY(negative)) return result;
    V offset = x - FN(round)(x), r = FN(abs)(offset), sign = K(n & 1 ? -1 : 1);
    V periodic = FN(positive_polygamma)(n, r) - sign * FN(positive_polygamma)(n, K(1) - r);
    if (!(n & 1)) periodic = BLEND(EQ(r, K(0)), K(NAN), FN(flip_sign)(periodic, FN(bits)(offset)));
    return BLEND(negative, periodic + sign * FN(positive_polygamma)(n, K(1) - x), result);
}

/* Within 6 ulp. For x < 0, the unit is that of the largest of 2, the result and digamma(1 - x). */
TG_FUNCTION V FN(digamma)(V x) { return FN(of_order)(0, x); }

/* Derivative n of digamma, within 3 (n + 1) ulp for x > 0. Every lane has the same n. */
TG_FUNCTION V FN(polygamma)(V n, V x) {
    T order = (union { V all; T first; }){.all = n}.first;
    return FN(of_order)(order >= 0 && order <= 1000 ? (int)order : 0, x);
}
