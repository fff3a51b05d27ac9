/* Declare the ten types at TG_LANES lanes, and instantiate the templates for those in use.
 *
 * TYPE(f32) is f32x16, or float at one lane; NAME(exp, f32) is tg_exp_f32x16, or tg_exp_f32.
 * Every short macro is undefined again, because kernels use their author's names as variables.
 */
#if TG_LANES == 1
#define TYPE(tag) TG_JOIN(tg_, tag, _t)
#define SUFFIX(tag) tag
#define WANTED(type) (TG_SCALAR_TYPES & type)
#define DECLARE(tag, element) typedef element TYPE(tag)
#define CONVERT(x, type) ((type)(x))
#else
#define TYPE(tag) TG_JOIN(tag, x, TG_LANES)
#define SUFFIX(tag) TYPE(tag)
#define WANTED(type) (TG_VECTOR_TYPES & type)
#define DECLARE(tag, element) \
    typedef element TYPE(tag) __attribute__((vector_size(TG_LANES * sizeof(element))))
#define CONVERT(x, type) __builtin_convertvector(x, type)
#endif
#define NAME(op, tag) TG_JOIN(tg_##op, _, SUFFIX(tag))

DECLARE(f64, double);
DECLARE(f32, float);
DECLARE(i8, int8_t);
DECLARE(i16, int16_t);
DECLARE(i32, int32_t);
DECLARE(i64, int64_t);
DECLARE(u8, uint8_t);
DECLARE(u16, uint16_t);
DECLARE(u32, uint32_t);
DECLARE(u64, uint64_t);

/* In this order, because f32 functions call f64 ones, and casts to integers call both. */
#if WANTED(TG_F64)
#define T double
#define BITS 64
#define IS_FLOAT
#include "one_type.h"
#endif

#if WANTED(TG_F32)
#define T float
#define BITS 32
#define IS_FLOAT
#include "one_type.h"
#endif

#if WANTED(TG_I8)
#define T int8_t
#define BITS 8
#define IS_SIGNED
#include "one_type.h"
#endif

#if WANTED(TG_I16)
#define T int16_t
#define BITS 16
#define IS_SIGNED
#include "one_type.h"
#endif

#if WANTED(TG_I32)
#define T int32_t
#define BITS 32
#define IS_SIGNED
#include "one_type.h"
#endif

#if WANTED(TG_I64)
#define T int64_t
#define BITS 64
#define IS_SIGNED
#include "one_type.h"
#endif

#if WANTED(TG_U8)
#define T uint8_t
#define BITS 8
#define IS_UNSIGNED
#include "one_type.h"
#endif

#if WANTED(TG_U16)
#define T uint16_t
#define BITS 16
#define IS_UNSIGNED
#include "one_type.h"
#endif

#if WANTED(TG_U32)
#define T uint32_t
#define BITS 32
#define IS_UNSIGNED
#include "one_type.h"
#endif

#if WANTED(TG_U64)
#define T uint64_t
#define BITS 64
#define IS_UNSIGNED
#include "one_type.h"
#endif

#if WANTED(TG_F16)
#include "half.h"
#endif
#if TG_LANES > 1 && WANTED(TG_I32)
#include "masks.h"
#endif

#undef TYPE
#undef SUFFIX
#undef WANTED
#undef NAME
#undef DECLARE
#undef CONVERT
