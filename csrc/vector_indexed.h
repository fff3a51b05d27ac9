/* Template: lanes that lie apart in memory. Gathers, small tables, and records.
 *
 * A record is 2 to 4 neighbouring elements, such as x, y and z. Its `fields` are one vector each.
 * Every `count` should be constant after inlining.
 */

#if BITS == 32 && X86_BYTES >= 32
TG_INLINE P FN(piece_gather)(const T *p, PI offsets, PI on) {
#if X86_BYTES == 64
    return (P)__builtin_ia32_gathersiv16sf((PF){0}, p, offsets, AVX512_MASK(on), 4);
#elif defined(__clang__)
    return (P)__builtin_ia32_gatherd_ps256((PF){0}, (const float *)p, offsets, (PF)on, 4);
#else
    return (P)__builtin_ia32_gathersiv8sf((PF){0}, (const float *)p, offsets, (PF)on, 4);
#endif
}

TG_INLINE V FN(gather_near_if)(const T *p, M offsets, M on) {
    BY_PIECE(FN(piece_gather)(p, MASK_PIECE(offsets), MASK_PIECE(on)));
}

TG_INLINE V FN(gather_near)(const T *p, M offsets) { return FN(gather_near_if)(p, offsets, ~(M){0}); }
#else
TG_INLINE V FN(gather_near_if)(const T *p, M offsets, M on) {
    return FN(gather_if)(p, CONVERT(offsets, TYPE(i64)), on);
}

TG_INLINE V FN(gather_near)(const T *p, M offsets) {
    return FN(gather)(p, CONVERT(offsets, TYPE(i64)));
}
#endif

#if BITS == 32 && X86_BYTES >= 32 && !defined(__clang__)
TG_INLINE P FN(table_piece)(const T *table, int count, int number) {
    int left = count - number * PIECE_LANES;
    if (left <= 0) return (P){0};
    if (left >= PIECE_LANES) return FN(piece_load)(table + number * PIECE_LANES);
    return FN(piece_load_if)(table + number * PIECE_LANES, FN(piece_iota)() < left);
}

TG_INLINE P FN(piece_look_up)(const T *table, int count, PI at) {
    P first = FN(table_piece)(table, count, 0), third = FN(table_piece)(table, count, 2);
    if (count <= PIECE_LANES) return __builtin_shuffle(first, at);
    P low = __builtin_shuffle(first, FN(table_piece)(table, count, 1), at);
    if (count <= 2 * PIECE_LANES) return low;
    P high = count <= 3 * PIECE_LANES ? __builtin_shuffle(third, at)
                                      : __builtin_shuffle(third, FN(table_piece)(table, count, 3), at);
    return FN(piece_blend)(at < 2 * PIECE_LANES, low, high);
}
#endif

/* A gather from `count` elements, which are shuffled in registers if they fit four. */
TG_INLINE V FN(look_up)(const T *table, int count, M offsets) {
#if BITS == 32 && X86_BYTES >= 32 && !defined(__clang__)
    if (count <= 4 * PIECE_LANES) {
        BY_PIECE(FN(piece_look_up)(table, count, MASK_PIECE(offsets)));
    }
#endif
    (void)count;
    return FN(gather_near)(table, offsets);
}

/* row[(first + lane) % length], for 0 <= first < length. */
TG_INLINE V FN(load_rotated)(const T *row, int64_t first, int64_t length) {
    if (__builtin_expect(first + TG_LANES <= length, 1)) return FN(load)(row + first);
    if (length < TG_LANES) {
        V few = {0};
        for (int lane = 0; lane < TG_LANES && length; lane++) few[lane] = row[(first + lane) % length];
        return few;
    }
    M ends = CONVERT(FN(iota)(), M) < (int32_t)(length - first);
    V wrapped = FN(load_if)(FN(address)(row, first - length, 1), ~ends);
    return FN(select)(ends, FN(load_if)(row + first, ends), wrapped);
}

/* The lanes that `index` names among those of `count` pieces. */
TG_INLINE P FN(piece_pick)(const P from[], int count, PI index) {
    PI lane = FN(piece_iota)(), is_late = (PI)(index >= 2 * PIECE_LANES);
    PI within = index & (2 * PIECE_LANES - 1);
    P early = FN(piece_shuffle)(from[0], from[1], within);
    if (count == 2) return early;
    if (count == 3)
        return FN(piece_shuffle)(early, from[2], (lane & ~is_late) | ((index - PIECE_LANES) & is_late));
    P late = FN(piece_shuffle)(from[2], from[3], within);
    return FN(piece_shuffle)(early, late, lane + (is_late & PIECE_LANES));
}

/* The fields of records that follow each other from p. */
TG_INLINE void FN(load_fields)(V fields[], int count, const T *p) {
    FN(pieces) result[4];
    TG_UNROLLED(i, PIECES) {
        P from[4];
        TG_UNROLLED(k, count) from[k] = FN(piece_load)(p + (i * count + k) * PIECE_LANES);
        PI first = FN(piece_iota)() * (TG_JOIN(int, BITS, _t))count;
        TG_UNROLLED(k, count)
            result[k].piece[i] = FN(piece_pick)(from, count, first + (TG_JOIN(int, BITS, _t))k);
    }
    TG_UNROLLED(k, count) fields[k] = result[k].whole;
}

/* Turn the fields into the vectors that hold their records one after another. */
TG_INLINE void FN(interleave)(V fields[], int count) {
    FN(pieces) result[4];
    TG_UNROLLED(i, PIECES) {
        P from[4];
        TG_UNROLLED(k, count) from[k] = PIECE(fields[k]);
        TG_UNROLLED(k, count) {
#define LANE(lane) (k * PIECE_LANES + lane) % count * PIECE_LANES + (k * PIECE_LANES + lane) / count
            result[(i * count + k) / PIECES].piece[(i * count + k) % PIECES] =
                FN(piece_pick)(from, count, (PI){EACH_LANE});
#undef LANE
        }
    }
    TG_UNROLLED(k, count) fields[k] = result[k].whole;
}

#if BITS == 32 && PIECE_LANES >= 4 && TG_HAS_BUILTIN(__builtin_shufflevector)
typedef T FN(quad) __attribute__((vector_size(16), aligned(4)));

TG_INLINE FN(quad) FN(load_record)(const T *p, int count) {
    typedef uint64_t pair __attribute__((aligned(4), may_alias));
    typedef uint64_t two_pairs __attribute__((vector_size(16)));
    if (count == 4) return *(const FN(quad) *)p;
    FN(quad) record = (FN(quad))(two_pairs){*(const pair *)p, 0};
    if (count == 3) record[2] = p[2];
    return record;
}

/* The records of every fourth lane of a piece, side by side. */
TG_INLINE P FN(piece_of_records)(TYPE(u64) addresses, int first, int count) {
#define RECORD(k) FN(load_record)((const T *)(uintptr_t)addresses[first + 4 * (k)], count)
#define PAIR(k) __builtin_shufflevector(RECORD(k), RECORD(k + 1), 0, 1, 2, 3, 4, 5, 6, 7)
#define LANE(lane) lane
#if PIECE_LANES == 4
    return RECORD(0);
#elif PIECE_LANES == 8
    return PAIR(0);
#else
    return __builtin_shufflevector(PAIR(0), PAIR(2), EACH_LANE);
#endif
#undef RECORD
#undef PAIR
#undef LANE
}

/* The fields of the records at p + offsets. Lanes that are off read zeros from elsewhere. */
TG_INLINE void FN(gather_fields)(V fields[], int count, const T *p, TYPE(i64) offsets, M on) {
    static const T zeros[4] = {0};
    TYPE(u64) wide = (TYPE(u64))CONVERT(on, TYPE(i64));
    TYPE(u64) wanted = (TYPE(u64))offsets * sizeof(T) + (uint64_t)(uintptr_t)p;
    TYPE(u64) addresses = (wanted & wide) | ((uint64_t)(uintptr_t)zeros & ~wide);
    FN(pieces) result[4];
    TG_UNROLLED(i, PIECES) {
        P rows[4];
        TG_UNROLLED(k, 4) rows[k] = FN(piece_of_records)(addresses, i * PIECE_LANES + k, count);
        FN(transpose_round)(rows, 4, 2);
        FN(transpose_round)(rows, 4, 1);
        TG_UNROLLED(k, count) result[k].piece[i] = rows[k];
    }
    TG_UNROLLED(k, count) fields[k] = result[k].whole;
}
#else
TG_INLINE void FN(gather_fields)(V fields[], int count, const T *p, TYPE(i64) offsets, M on) {
    TG_UNROLLED(k, count) fields[k] = FN(gather_if)(FN(address)(p, k, 1), offsets, on);
}
#endif

#ifdef IS_FLOAT
/* Add to the records at p + offsets. Lanes may meet, so they take turns. Three fields are added as
 * two and one: a load must wait for a masked store to reach the cache. */
#define ADD_RUN(Total, width)                                                                   \
    {                                                                                           \
        typedef T run __attribute__((vector_size(width * sizeof(T)), aligned(sizeof(T))));      \
        typedef Total sums __attribute__((vector_size(width * sizeof *p), aligned(sizeof *p))); \
        *(sums *)to += __builtin_convertvector(*(const run *)from, sums);                       \
    }
#define ADD_FIELDS(name, Total)                                                           \
    TG_INLINE void FN(name)(const V fields[], int count, Total *p, TYPE(i64) offsets, M on) { \
        const int width = count == 2 ? 2 : 4;                                             \
        union { V vectors[4]; T elements[4 * TG_LANES]; } records;                        \
        TG_UNROLLED(k, width) records.vectors[k] = fields[k % count];                     \
        FN(interleave)(records.vectors, width);                                           \
        for (int lane = 0; lane < TG_LANES; lane++) {                                     \
            if (!on[lane]) continue;                                                      \
            const T *from = records.elements + width * lane;                              \
            Total *to = p + offsets[lane];                                                \
            if (count == 4) ADD_RUN(Total, 4) else ADD_RUN(Total, 2)                      \
            if (count == 3) to[2] += from[2];                                             \
        }                                                                                 \
    }
ADD_FIELDS(add_fields, T)
ADD_FIELDS(add_fields_to_doubles, double)
#undef ADD_RUN
#undef ADD_FIELDS
#endif
