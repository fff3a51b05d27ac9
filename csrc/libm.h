/* Template: the functions that go lane by lane through the C library.
 *
 * Arguments pass through a volatile. Otherwise the compiler would evaluate a call on constants
 * itself, perhaps to other bits than the library gives for the same values at run time.
 */
#if TG_LANES == 1
#define UNARY(op, name)             \
    TG_FUNCTION T FN(op)(T x) {     \
        volatile T opaque = x;      \
        return LIBM(name)(opaque);  \
    }
#define BINARY(op, name)                          \
    TG_FUNCTION T FN(op)(T a, T b) {              \
        volatile T opaque_a = a, opaque_b = b;    \
        return LIBM(name)(opaque_a, opaque_b);    \
    }
#else
#define UNARY(op, name)                                                            \
    TG_FUNCTION V FN(op)(V x) {                                                    \
        for (int i = 0; i < TG_LANES; i++) x[i] = TG_JOIN(tg_##op, _, TAG)(x[i]);  \
        return x;                                                                  \
    }
#define BINARY(op, name) BY_LANE(op)
#endif

#if BITS == 64
BINARY(power, pow)
#endif

/* For the arguments that are too large for trigonometric.h and powers.h. */
BINARY(libm_power, pow)
UNARY(libm_sin, sin)
UNARY(libm_cos, cos)
UNARY(libm_tan, tan)

#undef UNARY
#undef BINARY
