/* Template: powers and roots that need no logarithm. */

/* The squares stay in range under a scale that is a power of two. Infinity wins over NaN. */
TG_FUNCTION V FN(hypot)(V a, V b) {
    const T far = BY_WIDTH(0x1p40, 0x1p400), shift = BY_WIDTH(0x1p90, 0x1p600);
    a = FN(abs)(a), b = FN(abs)(b);
    I huge = LT(K(far), a + b), tiny = LT(a + b, K(1 / far));
    V scale = BLEND(huge, K(1 / shift), BLEND(tiny, K(shift), K(1)));
    V back = BLEND(huge, K(shift), BLEND(tiny, K(1 / shift), K(1)));
    V u = a * scale, v = b * scale;
    V result = FN(sqrt)(FMA(u, u, v * v)) * back;
    return BLEND(EQ(a, K(INFINITY)) | EQ(b, K(INFINITY)), K(INFINITY), result);
}

/* x^n for a whole n, by repeated squaring. Within |n| ulp, so past 64 the library takes over. */
TG_INLINE V FN(whole_power)(V x, V n) {
    const int most = 64;
    V size = FN(abs)(n), square = x;
    U count = FN(bits)(size + K(ROUNDER)) & (2 * most - 1);
    V result = BLEND(FN(is_odd)(count), x, K(1));
    for (T done = 2; done <= most && ANY(LE(K(done), size)); done += done) {
        square *= square, count >>= 1;
        result = BLEND(FN(is_odd)(count), result * square, result);
    }
    if (ANY(LT(n, K(0)))) result = BLEND(LT(n, K(0)), K(1) / result, result);
    I large = LT(K(most), size);
    return __builtin_expect(ANY(large), 0) ? BLEND(large, FN(libm_power)(x, n), result) : result;
}
