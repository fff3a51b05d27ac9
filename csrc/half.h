/* Template: IEEE half floats and bfloat16, stored as u16 and computed as f32, at TG_LANES lanes. */
#define F32 TYPE(f32)
#define U16 TYPE(u16)
#define U32 TYPE(u32)

#if defined(__F16C__) && TG_HAS_BUILTIN(__builtin_ia32_vcvtph2ps)
/* The instructions take 4, 8 or 16 lanes, so a vector is padded or split into such chunks. */
#if TG_LANES == 16 && TG_REGISTER_BYTES == 64
#define CHUNK 16
#define WIDEN(x) __builtin_ia32_vcvtph2ps512_mask(x, (F32){0}, -1, 4)
#define NARROW(x) __builtin_ia32_vcvtps2ph512_mask(x, 0, (TYPE(i16)){0}, -1)
#elif TG_LANES >= 8
#define CHUNK 8
#define WIDEN(x) __builtin_ia32_vcvtph2ps256(x)
#define NARROW(x) __builtin_ia32_vcvtps2ph256(x, 0)
#else
#define CHUNK 4
#define WIDEN(x) __builtin_ia32_vcvtph2ps(x)
#define NARROW(x) __builtin_ia32_vcvtps2ph(x, 0)
#endif
#define CHUNKS ((TG_LANES + CHUNK - 1) / CHUNK)

typedef union {
    short __attribute__((vector_size(CHUNK == 16 ? 32 : 16))) chunk[CHUNKS];
    U16 whole;
} NAME(chunks, u16);

typedef union {
    float __attribute__((vector_size(4 * CHUNK))) chunk[CHUNKS];
    F32 whole;
} NAME(chunks, f32);

TG_INLINE F32 NAME(from_half, f32)(U16 x) {
    NAME(chunks, u16) from = {0};
    NAME(chunks, f32) to;
#if TG_LANES == 1
    from.chunk[0][0] = (short)x;
#else
    from.whole = x;
#endif
    TG_UNROLLED(i, CHUNKS) to.chunk[i] = WIDEN(from.chunk[i]);
    return to.whole;
}

TG_INLINE U16 NAME(to_half, f32)(F32 x) {
    NAME(chunks, f32) from = {0};
    NAME(chunks, u16) to;
#if TG_LANES == 1
    from.chunk[0][0] = x;
#else
    from.whole = x;
#endif
    TG_UNROLLED(i, CHUNKS) to.chunk[i] = NARROW(from.chunk[i]);
    return to.whole;
}

#undef CHUNK
#undef CHUNKS
#undef WIDEN
#undef NARROW
#else
#define FLOAT(bits) NAME(from_bits, f32)(bits)
#define BITS_OF(x) NAME(bits, f32)(x)
#if TG_LANES == 1
#define IF_BELOW(x, limit, a, b) ((x) < (limit) ? (a) : (b))
#else
#define IF_BELOW(x, limit, a, b) NAME(select, u32)(NAME(lt, f32)(x, (limit) - (F32){0}), a, b)
#endif

/* A half has 13 fewer bits of mantissa than an f32, and a bias that is smaller by 112. */
TG_INLINE F32 NAME(from_half, f32)(U16 x) {
    U32 bits = CONVERT(x, U32);
    U32 moved = ((bits & 0x7fff) << 13) + (112 << 23);
    F32 size = FLOAT(moved);
    /* A subnormal has gained a leading 1, and half its weight. */
    U32 finite = IF_BELOW(size, 0x1p-14f, BITS_OF(size + size - 0x1p-14f), moved);
    return FLOAT(IF_BELOW(size, 0x1p16f, finite, moved | 0x7f800000) | (bits & 0x8000) << 16);
}

TG_INLINE U16 NAME(to_half, f32)(F32 x) {
    F32 size = NAME(abs, f32)(x);
    U32 bits = BITS_OF(size);
    /* The spacing of f32 at 0.5 is that of subnormal halves, so the addition does the rounding. */
    U32 subnormal = BITS_OF(size + 0.5f) & 0x7ff;
    U32 normal = (bits - (112 << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
    U32 quiet_if_nan = (0x7f800000 - bits) >> 31 << 9;
    U32 finite = IF_BELOW(size, 0x1p-14f, subnormal, normal);
    U32 result = IF_BELOW(size, 0x1p16f, finite, quiet_if_nan | 0x7c00);
    return CONVERT(result | (BITS_OF(x) >> 16 & 0x8000), U16);
}

#undef FLOAT
#undef BITS_OF
#undef IF_BELOW
#endif

/* A bfloat16 is the upper half of an f32. */
TG_INLINE F32 NAME(from_bfloat, f32)(U16 x) { return NAME(from_bits, f32)(CONVERT(x, U32) << 16); }

TG_INLINE U16 NAME(to_bfloat, f32)(F32 x) {
    U32 bits = NAME(bits, f32)(x), is_nan = (0x7f800000 - (bits & 0x7fffffff)) >> 31;
    U32 to_even = (0x7fff + (bits >> 16 & 1)) & (is_nan - 1);
    return CONVERT((bits + to_even) >> 16 | is_nan << 6, U16);
}

/* Cut to the precision of f32, and keep in the last bit whether anything was cut. Unlike rounding
 * to nearest, that cannot create a tie for the second rounding. */
TG_INLINE F32 NAME(round_to_odd, f64)(TYPE(f64) x) {
    const uint64_t cut = (1 << 29) - 1;
    TYPE(u64) bits = NAME(bits, f64)(x);
    return CONVERT(NAME(from_bits, f64)((bits | ((bits & cut) + cut)) & ~cut), F32);
}

TG_INLINE U16 NAME(to_half, f64)(TYPE(f64) x) {
    return NAME(to_half, f32)(NAME(round_to_odd, f64)(x));
}

TG_INLINE U16 NAME(to_bfloat, f64)(TYPE(f64) x) {
    return NAME(to_bfloat, f32)(NAME(round_to_odd, f64)(x));
}

#undef F32
#undef U16
#undef U32
