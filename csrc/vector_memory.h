/* Template: loads and stores. None needs alignment beyond that of T.
 *
 * The functions that end in _if never touch the memory of a lane that is off, and load 0 there.
 */
#define KNOWN_TO_BE(x, value) (__builtin_constant_p(x) && (x) == (value))

/* p + index * stride, which for a lane that is off may lie anywhere, even where C forbids it. */
TG_INLINE T *FN(address)(const T *p, int64_t index, int64_t stride) {
    return (T *)((uintptr_t)p + (uintptr_t)index * (uintptr_t)stride * sizeof(T));
}

/* Unlike memcpy, this type tells the compiler that only values of T are touched. */
typedef P FN(unaligned_piece) __attribute__((aligned(sizeof(T))));

TG_INLINE P FN(piece_load)(const T *p) { return *(const FN(unaligned_piece) *)p; }

TG_INLINE V FN(load)(const T *p) { BY_PIECE(FN(piece_load)(p + i * PIECE_LANES)); }

TG_INLINE void FN(store)(T *p, V x) {
    EACH_PIECE(*(FN(unaligned_piece) *)(p + i * PIECE_LANES) = PIECE(x));
}

#if X86_BYTES && BITS == 64
typedef long long FN(avx_mask) __attribute__((vector_size(PIECE_BYTES)));
#elif X86_BYTES
typedef PI FN(avx_mask);
#endif

TG_INLINE P FN(piece_load_if)(const T *p, PI on) {
#if defined(AVX512)
    return (P)AVX512(loadu)((const void *)p, (PF){0}, AVX512_MASK(on));
#elif X86_BYTES == 32
    return (P)X86(maskload, 256)((const void *)p, (FN(avx_mask))on);
#elif X86_BYTES && defined(__AVX__)
    return (P)X86(maskload, )((const void *)p, (FN(avx_mask))on);
#else
    P result = {0};
    TG_UNROLLED(lane, PIECE_LANES) if (on[lane]) result[lane] = *FN(address)(p, lane, 1);
    return result;
#endif
}

TG_INLINE void FN(piece_store_if)(T *p, P x, PI on) {
#if defined(AVX512)
    AVX512(storeu)((void *)p, (PF)x, AVX512_MASK(on));
#elif X86_BYTES == 32
    X86(maskstore, 256)((void *)p, (FN(avx_mask))on, (PF)x);
#elif X86_BYTES && defined(__AVX__)
    X86(maskstore, )((void *)p, (FN(avx_mask))on, (PF)x);
#else
    TG_UNROLLED(lane, PIECE_LANES) if (on[lane]) *FN(address)(p, lane, 1) = x[lane];
#endif
}

TG_INLINE V FN(load_if)(const T *p, M on) {
    I wide = CONVERT(on, I);
    BY_PIECE(FN(piece_load_if)(FN(address)(p, i, PIECE_LANES), MASK_PIECE(wide)));
}

TG_INLINE void FN(store_if)(T *p, V x, M on) {
    I wide = CONVERT(on, I);
    EACH_PIECE(FN(piece_store_if)(FN(address)(p, i, PIECE_LANES), PIECE(x), MASK_PIECE(wide)));
}

TG_INLINE P FN(piece_reverse)(P x) {
    return FN(piece_shuffle)(x, x, FN(piece_iota)() ^ (PIECE_LANES - 1));
}

/* The even elements of two loads. They overlap by one, so as not to pass the last element. */
TG_INLINE P FN(piece_evens)(P first, P second) {
    PI index = FN(piece_iota)() * 2;
    return FN(piece_shuffle)(first, second, index - (PI)(index >= PIECE_LANES));
}

TG_INLINE P FN(piece_load_strided)(const T *p, int64_t stride) {
    if (KNOWN_TO_BE(stride, 1)) return FN(piece_load)(p);
    if (KNOWN_TO_BE(stride, -1)) return FN(piece_reverse)(FN(piece_load)(p - (PIECE_LANES - 1)));
    if (KNOWN_TO_BE(stride, 2))
        return FN(piece_evens)(FN(piece_load)(p), FN(piece_load)(p + (PIECE_LANES - 1)));
#define LANE(lane) p[lane * stride]
    return (P){EACH_LANE};
#undef LANE
}

TG_INLINE V FN(load_strided)(const T *p, int64_t stride) {
    BY_PIECE(FN(piece_load_strided)(p + i * PIECE_LANES * stride, stride));
}

/* Half of the lanes of x, from the lane `first`, each in two neighbouring places. */
TG_INLINE P FN(piece_doubled)(P x, int first) {
    return FN(piece_shuffle)(x, x, (FN(piece_iota)() >> 1) + (TG_JOIN(int, BITS, _t))first);
}

TG_INLINE void FN(store_strided_if)(T *p, int64_t stride, V x, M on) {
#ifdef AVX512
    if (KNOWN_TO_BE(stride, 2)) {
        I wide = CONVERT(on, I);
        TG_UNROLLED(i, PIECES) TG_UNROLLED(half, 2) {
            int first = half * PIECE_LANES / 2;
            PI evens = (PI)FN(piece_doubled)((P)MASK_PIECE(wide), first) & ((FN(piece_iota)() & 1) - 1);
            FN(piece_store_if)(FN(address)(p, 2 * i + half, PIECE_LANES),
                               FN(piece_doubled)(PIECE(x), first), evens);
        }
        return;
    }
#endif
    for (int lane = 0; lane < TG_LANES; lane++)
        if (on[lane]) *FN(address)(p, lane, stride) = x[lane];
}

TG_INLINE void FN(store_strided)(T *p, int64_t stride, V x) {
#ifdef AVX512
    if (KNOWN_TO_BE(stride, 2)) {
        FN(store_strided_if)(p, stride, x, ~(M){0});
        return;
    }
#endif
    if (KNOWN_TO_BE(stride, -1)) {
        TG_UNROLLED(i, PIECES)
            *(FN(unaligned_piece) *)(p + 1 - (i + 1) * PIECE_LANES) = FN(piece_reverse)(PIECE(x));
    } else {
        TG_UNROLLED(lane, TG_LANES) p[lane * stride] = x[lane];
    }
}

TG_INLINE V FN(gather)(const T *p, TYPE(i64) offsets) {
#define LANE(lane) *FN(address)(p, offsets[i * PIECE_LANES + lane], 1)
    BY_PIECE(((P){EACH_LANE}));
#undef LANE
}

/* Lanes that are off read a zero from elsewhere, so that no branch depends on the mask. */
TG_INLINE V FN(gather_if)(const T *p, TYPE(i64) offsets, M on) {
    static const T zero = 0;
    TYPE(u64) wide = (TYPE(u64))CONVERT(on, TYPE(i64));
    TYPE(u64) wanted = (TYPE(u64))offsets * sizeof(T) + (uint64_t)(uintptr_t)p;
    TYPE(u64) addresses = (wanted & wide) | ((uint64_t)(uintptr_t)&zero & ~wide);
#define LANE(lane) *(const T *)(uintptr_t)addresses[i * PIECE_LANES + lane]
    BY_PIECE(((P){EACH_LANE}));
#undef LANE
}

#if X86_BYTES && defined(__AVX__)
/* Half of the lanes of `on`, from the lane `first`, in the even or odd places of a load. */
TG_INLINE PI FN(piece_spread)(PI on, int first, int parity) {
    return (PI)FN(piece_doubled)((P)on, first) & (PI)((FN(piece_iota)() & 1) == parity);
}

TG_INLINE P FN(piece_load_evens_if)(const T *p, PI on) {
    const T *second = FN(address)(p, PIECE_LANES - 1, 1);
    return FN(piece_evens)(FN(piece_load_if)(p, FN(piece_spread)(on, 0, 0)),
                           FN(piece_load_if)(second, FN(piece_spread)(on, PIECE_LANES / 2, 1)));
}
#endif

TG_INLINE V FN(load_strided_if)(const T *p, int64_t stride, M on) {
    if (KNOWN_TO_BE(stride, 1)) return FN(load_if)(p, on);
#if X86_BYTES && defined(__AVX__)
    I wide = CONVERT(on, I);
    if (KNOWN_TO_BE(stride, -1)) {
        BY_PIECE(FN(piece_reverse)(FN(piece_load_if)(FN(address)(p, 1 - (i + 1) * PIECE_LANES, 1),
                                                     (PI)FN(piece_reverse)((P)MASK_PIECE(wide)))));
    }
    if (KNOWN_TO_BE(stride, 2)) {
        BY_PIECE(FN(piece_load_evens_if)(FN(address)(p, i, 2 * PIECE_LANES), MASK_PIECE(wide)));
    }
#endif
    TYPE(u64) offsets = CONVERT(FN(iota)(), TYPE(u64)) * (uint64_t)stride;
    return FN(gather_if)(p, (TYPE(i64))offsets, on);
}

#undef KNOWN_TO_BE
