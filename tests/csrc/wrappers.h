/* Export the functions for the type TESTED at LANES lanes as wrap_OP_LANES(a, b, c, out, n). */
#if LANES == 1
#define TYPE(tag) TG_JOIN(tg_, tag, _t)
#define CALL(op, tag) TG_JOIN(op, _, tag)
#else
#define TYPE(tag) TG_JOIN(tag, x, LANES)
#define CALL(op, tag) TG_JOIN(op, _, TYPE(tag))
#endif
#define ELEMENT(tag) TG_JOIN(tg_, tag, _t)
#define T ELEMENT(TESTED)
#define FN(op) CALL(tg_##op, TESTED)

#define UNUSED __attribute__((unused))
#define WRAP(op) \
    void TG_JOIN(wrap_##op, _, LANES)(void *a UNUSED, void *b UNUSED, void *c UNUSED, void *out, int64_t n UNUSED)

#if LANES == 1
#define READ(tag, p) (((ELEMENT(tag) *)p)[i])
#define WRITE(tag, value) READ(tag, out) = value
#else
#define READ(tag, p) CALL(tg_load, tag)((ELEMENT(tag) *)p + i)
#define WRITE(tag, value) CALL(tg_store, tag)((ELEMENT(tag) *)out + i, value)
#endif

#define MAP(op, tag, value) \
    WRAP(op) { for (int64_t i = 0; i < n; i += LANES) WRITE(tag, value); }
#define A READ(TESTED, a)
#define B READ(TESTED, b)
#define C READ(TESTED, c)
#define WRAP_UNARY(op) MAP(op, TESTED, FN(op)(A))
#define WRAP_BINARY(op) MAP(op, TESTED, FN(op)(A, B))

WRAP_UNARY(abs) WRAP_UNARY(sign) WRAP_BINARY(max) WRAP_BINARY(min) WRAP_BINARY(floordiv) WRAP_BINARY(mod) WRAP_BINARY(power)

#if TESTED_IS_FLOAT
WRAP_FLOAT_PRIMITIVES
MAP(fma, TESTED, FN(fma)(A, B, C))
MAP(to_half, u16, FN(to_half)(A))
MAP(to_bfloat, u16, FN(to_bfloat)(A))
MAP(from_bfloat, f32, CALL(tg_from_bfloat, f32)(READ(u16, a)))
MAP(from_half, f32, CALL(tg_from_half, f32)(READ(u16, a)))
#else
WRAP_BINARY(shl) WRAP_BINARY(shr)
MAP(from_f32, TESTED, CALL(TG_JOIN(tg_to, _, TESTED), f32)(READ(f32, a)))
MAP(from_f64, TESTED, CALL(TG_JOIN(tg_to, _, TESTED), f64)(READ(f64, a)))
#endif

#if LANES > 1
MAP(lt, i32, FN(lt)(A, B))
MAP(le, i32, FN(le)(A, B))
MAP(eq, i32, FN(eq)(A, B))
MAP(ne, i32, FN(ne)(A, B))
MAP(select, TESTED, FN(select)(READ(i32, a), B, C))
#if TESTED_IS_FLOAT
MAP(fma_if, TESTED, FN(fma_if)(FN(lt)(A, B), A, B, C))
#endif

/* The rest work on one vector. Memory is at `a` or `out`, and a mask at `c`. */
#define ONCE(op, statement) WRAP(op) { const int i UNUSED = 0; statement; }
#define ON READ(i32, c)
ONCE(splat, WRITE(TESTED, FN(splat)(*(T *)a)))
ONCE(iota, WRITE(TESTED, FN(iota)()))
ONCE(reduce_sum, *(T *)out = FN(reduce_sum)(A))
ONCE(reduce_prod, *(T *)out = FN(reduce_prod)(A))
ONCE(reduce_max, *(T *)out = FN(reduce_max)(A))
ONCE(reduce_min, *(T *)out = FN(reduce_min)(A))
ONCE(any, *(int32_t *)out = CALL(tg_any, i32)(READ(i32, a)))
ONCE(lanes_below, WRITE(i32, CALL(tg_lanes_below, i32)(n)))
ONCE(lanes_from, WRITE(i32, CALL(tg_lanes_from, i32)(n)))
ONCE(load_if, WRITE(TESTED, FN(load_if)(a, ON)))
ONCE(store_if, FN(store_if)(out, A, ON))
ONCE(gather, WRITE(TESTED, FN(gather)(a, READ(i64, b))))
ONCE(gather_if, WRITE(TESTED, FN(gather_if)(a, READ(i64, b), ON)))

/* Constant strides have paths of their own. */
#define STRIDED(op, statement)                                   \
    ONCE(op, if (n == 2) { const int64_t stride = 2; statement; } \
        else if (n == -1) { const int64_t stride = -1; statement; } \
        else { const int64_t stride = n; statement; })
STRIDED(load_strided, WRITE(TESTED, FN(load_strided)(a, stride)))
STRIDED(load_strided_if, WRITE(TESTED, FN(load_strided_if)(a, stride, ON)))
STRIDED(store_strided, FN(store_strided)(out, stride, A))
STRIDED(store_strided_if, FN(store_strided_if)(out, stride, A, ON))

#if WIDTH >= 32
WRAP(transpose) {
    TYPE(TESTED) rows[LANES];
    for (int i = 0; i < LANES * LANES; i += LANES) rows[i / LANES] = A;
    FN(transpose)(rows);
    for (int i = 0; i < LANES * LANES; i += LANES) WRITE(TESTED, rows[i / LANES]);
}
#endif
#endif

#undef TYPE
#undef CALL
#undef READ
#undef WRITE
#undef T
#undef FN
