/* What the compiler and the CPU offer. */
#ifndef TG_TARGET_H
#define TG_TARGET_H

#if defined(__AVX512F__) && defined(__AVX512VL__) && defined(__AVX512DQ__) && \
    defined(__AVX512BW__) && defined(__FMA__)
#define TG_REGISTER_BYTES 64
#elif defined(__AVX2__)
#define TG_REGISTER_BYTES 32
#else
#define TG_REGISTER_BYTES 16
#endif

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA) || defined(__FP_FAST_FMA)
#define TG_HAS_FMA 1
#else
#define TG_HAS_FMA 0
#endif

#ifdef __has_builtin
#define TG_HAS_BUILTIN(name) __has_builtin(name)
#else
#define TG_HAS_BUILTIN(name) 0
#endif

/* Kernels join tests by & and |, which do not branch. */
#if defined(__clang__) && __clang_major__ >= 14
#pragma clang diagnostic ignored "-Wbitwise-instead-of-logical"
#endif

#define TG_INLINE static inline __attribute__((always_inline, unused))
#define TG_FUNCTION static inline __attribute__((unused))
#define TG_APART static __attribute__((noinline, unused))
#define TG_SHARED __attribute__((visibility("hidden"))) /* among the files of one kernel */

/* For a long function that only calls others, one after another. */
#ifdef __clang__
#define TG_UNOPTIMISED __attribute__((noinline, optnone))
#else
#define TG_UNOPTIMISED __attribute__((optimize("O0")))
#endif

/* A kernel with very many calls defines TG_CALL_MATH: inlining them all would take minutes. */
#ifdef TG_CALL_MATH
#define TG_MATH TG_APART
#else
#define TG_MATH TG_INLINE
#endif

/* Parsing the templates is most of a small kernel's compile, so a kernel names the types whose
 * functions it calls. Each vector type must be among the scalar ones too. */
#define TG_F16 0x001 /* with TG_F32, TG_F64 and TG_U32 */
#define TG_F32 0x002 /* power, sin, cos and tan come only with TG_F64 */
#define TG_F64 0x004
#define TG_I8 0x008
#define TG_I16 0x010
#define TG_I32 0x020 /* and the functions on masks */
#define TG_I64 0x040
#define TG_U8 0x080
#define TG_U16 0x100
#define TG_U32 0x200
#define TG_U64 0x400
#ifndef TG_SCALAR_TYPES
#define TG_SCALAR_TYPES (~0)
#endif
#ifndef TG_VECTOR_TYPES
#define TG_VECTOR_TYPES TG_SCALAR_TYPES
#endif

/* A loop over lanes or registers, which must vanish for its vectors to stay in registers. */
#ifdef __clang__
#define TG_UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#else
#define TG_UNROLLED(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < (count); i++)
#endif

#define TG_JOIN(a, b, c) TG_JOIN_EXPANDED(a, b, c)
#define TG_JOIN_EXPANDED(a, b, c) a##b##c

#endif
