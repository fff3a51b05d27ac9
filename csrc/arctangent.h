/* Template: atan2, and the functions that are built on it. */
POLYNOMIAL(atan_polynomial, ATAN)

/* The angle within an octant, reflected into its own. */
TG_FUNCTION V FN(atan2)(V y, V x) {
    V up = FN(abs)(y), across = FN(abs)(x);
    I steep = LT(across, up);
    V t = BLEND(steep, across, up) / BLEND(steep, up, across);
    /* Two zeros or two infinities have no quotient. */
    t = BLEND(EQ(up, across), BLEND(EQ(up, K(0)), K(0), K(1)), t);
    V square = t * t, angle = FMA(FN(atan_polynomial)(square) * square, t, t);
    angle = BLEND(steep, K(TG_PI / 2) - angle, angle);
    angle = BLEND(LT(FN(copysign)(K(1), x), K(0)), K(TG_PI) - angle, angle);
    return FN(flip_sign)(angle, FN(bits)(y));
}

TG_FUNCTION V FN(atan)(V x) { return FN(atan2)(x, K(1)); }
TG_FUNCTION V FN(asin)(V x) { return FN(atan2)(x, FN(sqrt)((K(1) - x) * (K(1) + x))); }
TG_FUNCTION V FN(acos)(V x) { return FN(atan2)(FN(sqrt)((K(1) - x) * (K(1) + x)), x); }
