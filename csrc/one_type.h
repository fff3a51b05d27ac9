/* Instantiate the templates for the element type T, of BITS bits, at TG_LANES lanes.
 *
 * The includer defines T, BITS and one of IS_FLOAT, IS_SIGNED and IS_UNSIGNED. Templates also see:
 *
 *     V        the vector of T, or T itself at one lane
 *     I, U     signed and unsigned integers of the same shape
 *     M        the mask of the public interface
 *     FN(op)   the name of a function on V
 *     K(c)     the constant c in every lane
 *
 * Float templates also see FMA(a, b, c), and BY_WIDTH(for float, for double). A function is
 * TG_INLINE if it is a helper, TG_MATH if it is worth inlining, and otherwise TG_FUNCTION.
 *
 * Inside the templates, conditions have the type I, which spares 64-bit lanes two conversions:
 * LT, LE, EQ and NE make them, & and | join them, and BLEND uses them.
 */
#if defined(IS_FLOAT)
#define TAG TG_JOIN(f, BITS, )
#elif defined(IS_SIGNED)
#define TAG TG_JOIN(i, BITS, )
#else
#define TAG TG_JOIN(u, BITS, )
#endif

#define V TYPE(TAG)
#define I TYPE(TG_JOIN(i, BITS, ))
#define U TYPE(TG_JOIN(u, BITS, ))
#define M TYPE(i32)
#define FN(op) NAME(op, TAG)

#if TG_LANES == 1
#define K(c) ((T)(c))
#define LT(a, b) ((a) < (b))
#define LE(a, b) ((a) <= (b))
#define EQ(a, b) ((a) == (b))
#define NE(a, b) ((a) != (b))
#define BLEND(on, a, b) FN(select)((on) != 0, a, b)
TG_INLINE T FN(select)(int on, T a, T b) { return on ? a : b; }
#else
#define K(c) FN(splat)((T)(c))
#define LT(a, b) FN(wide_lt)(a, b)
#define LE(a, b) FN(wide_le)(a, b)
#define EQ(a, b) FN(wide_eq)(a, b)
#define NE(a, b) FN(wide_ne)(a, b)
#define BLEND(on, a, b) FN(blend)(on, a, b)
#endif

/* Define a function on vectors by the scalar function of the same name. */
#define BY_LANE(op)                                                                  \
    TG_FUNCTION V FN(op)(V a, V b) {                                                 \
        for (int i = 0; i < TG_LANES; i++) a[i] = TG_JOIN(tg_##op, _, TAG)(a[i], b[i]); \
        return a;                                                                    \
    }

#if TG_LANES > 1
#include "pieces.h"
#include "vector_core.h"
#endif

#ifdef IS_FLOAT
#include "floating.h"
#include "elementary.h"
#else
#include "integer.h"
#endif

#if TG_LANES > 1
#include "vector_shuffle.h"
#include "vector_memory.h"
#include "vector_indexed.h"
#endif

#undef T
#undef BITS
#undef IS_FLOAT
#undef IS_SIGNED
#undef IS_UNSIGNED
#undef TAG
#undef V
#undef I
#undef U
#undef M
#undef FN
#undef K
#undef LT
#undef LE
#undef EQ
#undef NE
#undef BLEND
#undef BY_LANE

/* From pieces.h. */
#undef PIECE_BYTES
#undef PIECE_LANES
#undef PIECES
#undef P
#undef PI
#undef PF
#undef PIECE
#undef MASK_PIECE
#undef EACH_PIECE
#undef BY_PIECE
#undef EACH_LANE
#undef X86_BYTES
#undef X86
#undef NEON
#undef NEON1
#undef NEON2
#undef NEON_SHAPE
#undef AVX512
#undef AVX512_MASK

/* From floating.h. */
#undef MANTISSA_BITS
#undef EXPONENT_BIAS
#undef SIGN_BIT
#undef LIBM
#undef FMA
