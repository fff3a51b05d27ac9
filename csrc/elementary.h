/* Template: the transcendental functions, within 4 ulp unless one says otherwise.
 *
 * On one machine a function gives the same bits at every count of lanes, but for the sign and
 * payload of a NaN. Gradients of max rely on that when they compare a recomputed value.
 */
#include "math_constants.h"

#if BITS == 32
#define BY_WIDTH(single, twice) (single)
#else
#define BY_WIDTH(single, twice) (twice)
#endif

#define TABLE(name) ((const T[]){TG_JOIN(TG_##name, _, BITS)})

#define POLYNOMIAL(function, name)                                                \
    TG_INLINE V FN(function)(V x) {                                               \
        static const T terms[] = {TG_JOIN(TG_##name, _, BITS)};                   \
        enum { DEGREE = sizeof terms / sizeof(T) - 1 };                           \
        V sum = K(terms[DEGREE]);                                                 \
        TG_UNROLLED(i, DEGREE) sum = FMA(sum, x, K(terms[DEGREE - 1 - i]));       \
        return sum;                                                               \
    }
POLYNOMIAL(exp_polynomial, EXP)
POLYNOMIAL(log_polynomial, LOG)
POLYNOMIAL(sin_polynomial, SIN)
POLYNOMIAL(cos_polynomial, COS)
POLYNOMIAL(erf_polynomial, ERF)
POLYNOMIAL(erfc_polynomial, ERFC)

/* Adding this rounds a small float to a whole number, and leaves that in the low bits. */
#define ROUNDER (UINT64_C(3) << (MANTISSA_BITS - 1))

/* Whether a condition holds in any lane. */
#if TG_LANES == 1
#define ANY(on) (on)
#else
#define ANY(on) FN(wide_any)(on)
#endif

/* The low bit as a condition. */
TG_INLINE I FN(is_odd)(U count) { return -(I)(count & 1); }

#include "exponential.h"
#include "logarithm.h"
#include "libm.h"
#include "powers.h"
#include "arctangent.h"
#include "special.h"
#if WANTED(TG_F64)
#include "trigonometric.h"
#endif

#undef BY_WIDTH
#undef TABLE
#undef POLYNOMIAL
#undef ROUNDER
#undef ANY
