/* Template: a vector as an array of pieces, each of which fits a register.
 *
 * CPU builtins take one register, and gcc turns comparisons and shuffles of anything wider into
 * scalar code. So such operations are written for a piece, of type P, and applied by BY_PIECE.
 */
#if TG_LANES * BITS / 8 < TG_REGISTER_BYTES
#define PIECE_BYTES (TG_LANES * BITS / 8)
#else
#define PIECE_BYTES TG_REGISTER_BYTES
#endif
#define PIECE_LANES (PIECE_BYTES * 8 / BITS)
#define PIECES (TG_LANES / PIECE_LANES)

#define P FN(piece)
#define PI FN(integer_piece)
typedef T P __attribute__((vector_size(PIECE_BYTES)));
typedef TG_JOIN(int, BITS, _t) PI __attribute__((vector_size(PIECE_BYTES)));

typedef union {
    V whole;
    I whole_mask;
    P piece[PIECES];
    PI mask_piece[PIECES];
} FN(pieces);

/* Piece i of a V or of an I, a statement for each i, and a function body that returns the vector
 * of such pieces. Most vectors are one piece, and a loop and a union at each of their thousands of
 * inlined calls would slow the compiler. */
#if PIECES == 1
#define PIECE(x) (x)
#define MASK_PIECE(x) (x)
#define EACH_PIECE(statement) { enum { i }; statement; }
#define BY_PIECE(expression) EACH_PIECE(return (V)(expression))
#else
#define PIECE(x) ((FN(pieces)){.whole = x}.piece[i])
#define MASK_PIECE(x) ((FN(pieces)){.whole_mask = x}.mask_piece[i])
#define EACH_PIECE(statement) TG_UNROLLED(i, PIECES) statement
#define BY_PIECE(expression)                        \
    FN(pieces) result;                              \
    EACH_PIECE(result.piece[i] = (P)(expression));  \
    return result.whole
#endif

/* LANE(0), LANE(1) and so on for a piece, with LANE defined at the place of use. */
#if PIECE_LANES == 2
#define EACH_LANE LANE(0), LANE(1)
#elif PIECE_LANES == 4
#define EACH_LANE LANE(0), LANE(1), LANE(2), LANE(3)
#elif PIECE_LANES == 8
#define EACH_LANE LANE(0), LANE(1), LANE(2), LANE(3), LANE(4), LANE(5), LANE(6), LANE(7)
#else
#define EACH_LANE                                                                            \
    LANE(0), LANE(1), LANE(2), LANE(3), LANE(4), LANE(5), LANE(6), LANE(7), LANE(8), LANE(9), \
    LANE(10), LANE(11), LANE(12), LANE(13), LANE(14), LANE(15)
#endif

/* X86_BYTES is the size of a piece if x86 builtins can take it, and otherwise 0. Integers borrow
 * the builtins of the float type PF. X86(sqrt, 256) is __builtin_ia32_sqrtps256 or ..pd256. */
#if defined(__SSE2__) && BITS >= 32 && PIECE_BYTES >= 16
#define X86_BYTES PIECE_BYTES
#define PF FN(float_piece)
#if BITS == 32
#define X86(op, suffix) TG_JOIN(__builtin_ia32_##op, ps, suffix)
typedef float PF __attribute__((vector_size(PIECE_BYTES)));
#else
#define X86(op, suffix) TG_JOIN(__builtin_ia32_##op, pd, suffix)
typedef double PF __attribute__((vector_size(PIECE_BYTES)));
#endif
#else
#define X86_BYTES 0
#endif

/* NEON1("fsqrt", x) and NEON2 are one instruction on whole registers. <arm_neon.h> is slow to
 * parse, and the builtins behind it differ between compilers. */
#if defined(__aarch64__) && BITS >= 32 && PIECE_BYTES == 16
#if BITS == 32
#define NEON_SHAPE ".4s"
#else
#define NEON_SHAPE ".2d"
#endif
#define NEON(text, ...) ({ P out; __asm__(text : "=w"(out) : __VA_ARGS__); out; })
#define NEON1(op, a) NEON(op " %0" NEON_SHAPE ", %1" NEON_SHAPE, "w"(a))
#define NEON2(op, a, b) NEON(op " %0" NEON_SHAPE ", %1" NEON_SHAPE ", %2" NEON_SHAPE, "w"(a), "w"(b))
#endif

/* AVX512(op) is the masked builtin for a piece, and AVX512_MASK turns a PI into its operand. */
#if X86_BYTES && TG_REGISTER_BYTES == 64
#if X86_BYTES == 64
#define AVX512(op) X86(op, 512_mask)
#elif X86_BYTES == 32
#define AVX512(op) X86(op, 256_mask)
#else
#define AVX512(op) X86(op, 128_mask)
#endif
#define AVX512_MASK(on) FN(piece_bitmask)(on)

TG_INLINE unsigned FN(piece_bitmask)(PI on) {
#if BITS == 32 && X86_BYTES == 64
    return __builtin_ia32_cvtd2mask512(on);
#elif BITS == 32 && X86_BYTES == 32
    return __builtin_ia32_cvtd2mask256(on);
#elif BITS == 32
    return __builtin_ia32_cvtd2mask128(on);
#else
    typedef long long operand __attribute__((vector_size(PIECE_BYTES)));
#if X86_BYTES == 64
    return __builtin_ia32_cvtq2mask512((operand)on);
#elif X86_BYTES == 32
    return __builtin_ia32_cvtq2mask256((operand)on);
#else
    return __builtin_ia32_cvtq2mask128((operand)on);
#endif
#endif
}
#endif
