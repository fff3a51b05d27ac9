/* Template: the float functions that need no approximation. */
#if BITS == 32
#define MANTISSA_BITS 23
#define EXPONENT_BIAS 127
#define LIBM(name) __builtin_##name##f
#else
#define MANTISSA_BITS 52
#define EXPONENT_BIAS 1023
#define LIBM(name) __builtin_##name
#endif
#define SIGN_BIT ((TG_JOIN(uint, BITS, _t))1 << (BITS - 1))
#define FMA(a, b, c) FN(fma)(a, b, c)

TG_INLINE U FN(bits)(V x) { return (union { V value; U bits; }){.value = x}.bits; }
TG_INLINE V FN(from_bits)(U bits) { return (union { V value; U bits; }){.bits = bits}.value; }

TG_INLINE V FN(abs)(V x) { return FN(from_bits)(FN(bits)(x) & ~SIGN_BIT); }

/* x, negated where the top bit of `sign` is set. */
TG_INLINE V FN(flip_sign)(V x, U sign) { return FN(from_bits)(FN(bits)(x) ^ (sign & SIGN_BIT)); }

TG_INLINE V FN(copysign)(V x, V sign) { return FN(flip_sign)(FN(abs)(x), FN(bits)(sign)); }

TG_INLINE V FN(sign)(V x) {
#if defined(AVX512) && X86_BYTES == 64
    /* A digit for each class of x, from the right: two of NaN, 0, 1, -inf, inf, below 0, above 0.
     * The digits 1, 8, 9 and a stand for x, 0, -1 and 1. */
#if BITS == 32
    typedef int table __attribute__((vector_size(64)));
#else
    typedef long long table __attribute__((vector_size(64)));
#endif
    const table digits = (table){0} + (int)0xa9a9a811;
    BY_PIECE(X86(fixupimm, 512_mask)(PIECE(x), PIECE(x), digits, 0, -1, 4));
#else
    V size = FN(abs)(x);
    return BLEND(LT(K(0), size), FN(flip_sign)(K(1), FN(bits)(x)), size);
#endif
}

TG_INLINE V FN(mulz)(V a, V b) { return BLEND(NE(a, K(0)), a * b, K(0)); }

/* x if least < x < beyond, and otherwise least. */
TG_INLINE V FN(or_least)(V x, T least, T beyond) {
    return BLEND(LT(K(least), x) & LT(x, K(beyond)), x, K(least));
}

/* 2^n, for a normal power. Only the low bits of `biased` count: they hold n + EXPONENT_BIAS. */
TG_INLINE V FN(two_to)(U biased) { return FN(from_bits)(biased << MANTISSA_BITS); }

/* at_least(limit, x) is limit > x ? limit : x, so NaN passes in x but not in limit. It is one
 * instruction on x86, as is at_most. max and min pass NaN in either operand. */
#if TG_LANES == 1
TG_INLINE T FN(at_least)(T limit, T x) { return limit > x ? limit : x; }
TG_INLINE T FN(at_most)(T limit, T x) { return limit < x ? limit : x; }
TG_INLINE T FN(max)(T a, T b) { return a == a ? FN(at_least)(a, b) : a; }
TG_INLINE T FN(min)(T a, T b) { return a == a ? FN(at_most)(a, b) : a; }
TG_INLINE T FN(fma)(T a, T b, T c) { return TG_HAS_FMA ? LIBM(fma)(a, b, c) : a * b + c; }
TG_INLINE T FN(sqrt)(T x) { return LIBM(sqrt)(x); }
TG_INLINE T FN(floor)(T x) { return LIBM(floor)(x); }
TG_INLINE T FN(ceil)(T x) { return LIBM(ceil)(x); }
TG_INLINE T FN(trunc)(T x) { return LIBM(trunc)(x); }
TG_INLINE T FN(round)(T x) { return LIBM(rint)(x); }
#else
#include "vector_floating.h"
#endif

TG_INLINE V FN(rsqrt)(V x) { return K(1) / FN(sqrt)(x); }

/* x * 2^n, rounded once, for an x near 1 and a whole n of up to twice the range of exponents. */
TG_INLINE V FN(scale)(V x, V n) {
#if defined(AVX512) && X86_BYTES == 64
    BY_PIECE(AVX512(scalef)(PIECE(x), PIECE(n), PIECE(x), -1, 4));
#elif defined(AVX512)
    BY_PIECE(AVX512(scalef)(PIECE(x), PIECE(n), PIECE(x), -1));
#else
    /* Two normal factors; the first product is exact. */
    U biased = FN(bits)(n + K((UINT64_C(1) << MANTISSA_BITS) + 2 * EXPONENT_BIAS));
    U half = biased >> 1;
    return x * FN(two_to)(half) * FN(two_to)(biased - half);
#endif
}

#if TG_LANES == 1
/* The remainder takes the sign of the divisor, and the quotient is the one that goes with it. */
TG_FUNCTION T FN(mod)(T a, T b) {
    T rest = LIBM(fmod)(a, b);
    if (rest == 0) return FN(copysign)(0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

TG_FUNCTION T FN(floordiv)(T a, T b) {
    if (b == 0) return a / b;
    T rest = LIBM(fmod)(a, b);
    T quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
    if (quotient == 0) return FN(copysign)(0, a / b);
    /* The division should be exact, but may have rounded to just below a whole number. */
    T whole = FN(floor)(quotient);
    return quotient - whole > K(0.5) ? whole + 1 : whole;
}
#else
BY_LANE(mod)
BY_LANE(floordiv)
#endif
