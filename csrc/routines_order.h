/* Stable sorting and selection by radix, in linear time on any input.
 *
 * Selection never copies its row. Each pass counts the next digit of the keys that share the
 * digits found so far, until few enough are left to sort.
 */
#ifndef TG_ROUTINES_ORDER_H
#define TG_ROUTINES_ORDER_H

#define TG_FEW 48            /* entries, up to which insertion beats counting */
#define TG_WINDOW 512        /* entries that a selection sorts */
#define TG_DIGIT 11          /* bits that a selection counts in one pass */
#define TG_MOST_SELECTIONS 32 /* in one row, past which one sort is cheaper */

/* Compiled once, however many places call it. */
#define TG_ALGORITHM static __attribute__((noinline, unused))

typedef struct {
    uint64_t key;
    int64_t position;
} tg_entry;

/* The `size` keys from `low` to `high`, which follow `below` smaller ones. */
typedef struct {
    uint64_t low, high;
    int64_t below, size;
} tg_bucket;

/* Sort `entries`, using as many behind them, and return the half that holds the result. */
TG_ALGORITHM tg_entry *tg_sort(tg_entry *entries, int64_t count) {
    if (count <= TG_FEW) {
        for (int64_t i = 1; i < count; i++) {
            tg_entry entry = entries[i];
            int64_t j = i;
            for (; j > 0 && entries[j - 1].key > entry.key; j--) entries[j] = entries[j - 1];
            entries[j] = entry;
        }
        return entries;
    }
    uint64_t varying = 0;
    for (int64_t i = 0; i < count; i++) varying |= entries[i].key ^ entries[0].key;
    tg_entry *spare = entries + count;
    for (int shift = 0; shift < 64; shift += 8) {
        if (!(varying >> shift & 255)) continue;
        int64_t next[257] = {0};
        for (int64_t i = 0; i < count; i++) next[(entries[i].key >> shift & 255) + 1]++;
        for (int digit = 1; digit < 256; digit++) next[digit] += next[digit - 1];
        for (int64_t i = 0; i < count; i++)
            spare[next[entries[i].key >> shift & 255]++] = entries[i];
        tg_entry *sorted = spare;
        spare = entries;
        entries = sorted;
    }
    return entries;
}

/* A bucket that holds `rank`, and has at most `most` keys or only equal ones. */
TG_ALGORITHM tg_bucket tg_narrow(tg_row row, int64_t rank, int64_t most) {
    tg_bucket bucket = {0, tg_greatest_key(row.bits), 0, row.count};
    uint64_t keys[TG_CHUNK];
    for (int shift = row.bits; shift > 0 && bucket.size > most;) {
        shift = shift > TG_DIGIT ? shift - TG_DIGIT : 0;
        int64_t sizes[1 << TG_DIGIT] = {0};
        for (int64_t start = 0; start < row.count; start += TG_CHUNK)
            for (int64_t i = 0, count = tg_read_keys(row, start, keys); i < count; i++)
                if (keys[i] - bucket.low <= bucket.high - bucket.low)
                    sizes[(keys[i] - bucket.low) >> shift]++;
        uint64_t digit = 0;
        while (bucket.below + sizes[digit] <= rank) bucket.below += sizes[digit++];
        bucket.low += digit << shift;
        bucket.high = bucket.low + (((uint64_t)1 << shift) - 1);
        bucket.size = sizes[digit];
    }
    return bucket;
}

/* Copy up to `most` entries with keys from `low` to `high`, after skipping `skip` of them. */
TG_ALGORITHM int64_t tg_collect(tg_row row, uint64_t low, uint64_t high, int64_t skip, int64_t most,
                                tg_entry *entries) {
    uint64_t keys[TG_CHUNK];
    int64_t held = 0;
    for (int64_t start = 0; start < row.count && held < most; start += TG_CHUNK)
        for (int64_t i = 0, count = tg_read_keys(row, start, keys); i < count; i++)
            if (keys[i] - low <= high - low && skip-- <= 0 && held < most)
                entries[held++] = (tg_entry){keys[i], start + i};
    return held;
}

/* The positions of the `wanted` least keys, in order. Any past the end of the row are -1. */
TG_ALGORITHM int tg_top(tg_row row, int64_t *order, int64_t wanted) {
    for (; wanted > row.count; wanted--) order[wanted - 1] = -1;
    if (wanted <= 0) return 0;
    int64_t most = wanted > TG_FEW ? wanted : TG_FEW;
    tg_bucket last = tg_narrow(row, wanted - 1, most);
    int64_t taken = last.size > most ? wanted - last.below : last.size, count = last.below + taken;
    tg_entry small[2 * TG_WINDOW];
    tg_entry *entries = count <= TG_WINDOW ? small : tg_allocate(count, 2 * sizeof(tg_entry));
    if (!entries) return TG_OUT_OF_MEMORY;
    tg_collect(row, 0, last.low - 1, 0, last.below, entries);
    tg_collect(row, last.low, last.high, 0, taken, entries + last.below);
    const tg_entry *sorted = tg_sort(entries, count);
    for (int64_t k = 0; k < wanted; k++) order[k] = sorted[k].position;
    if (entries != small) free(entries);
    return 0;
}

TG_INLINE int64_t tg_nearest_rank(tg_row row, int64_t rank) {
    return rank < 0 ? 0 : rank < row.count ? rank : row.count - 1;
}

/* Where each rank of the sorted row lies. A row with a NaN gives its first NaN for every rank. */
TG_FUNCTION int tg_select_ranks(tg_row row, const int64_t *ranks, int64_t *positions,
                                int64_t wanted) {
    tg_entry window[2 * TG_WINDOW];
    uint64_t nan = tg_greatest_key(row.bits);
    if (!row.count || (row.is_float && tg_collect(row, nan, nan, 0, 1, window))) {
        for (int64_t k = 0; k < wanted; k++) positions[k] = row.count ? window[0].position : 0;
        return 0;
    }
    if (wanted > TG_MOST_SELECTIONS) {
        int64_t *order = tg_allocate(row.count, sizeof *order);
        int failed = !order || tg_top(row, order, row.count);
        for (int64_t k = 0; k < wanted && !failed; k++)
            positions[k] = order[tg_nearest_rank(row, ranks[k])];
        free(order);
        return failed;
    }
    /* The window holds the ranks from `first` on, so a neighbouring rank costs nothing more. */
    const tg_entry *sorted = window;
    for (int64_t k = 0, first = 0, held = 0; k < wanted; k++) {
        int64_t rank = tg_nearest_rank(row, ranks[k]);
        if (rank < first || rank >= first + held) {
            tg_bucket bucket = tg_narrow(row, rank, TG_WINDOW);
            first = bucket.size > TG_WINDOW ? rank : bucket.below;
            int64_t skip = first - bucket.below;
            held = tg_collect(row, bucket.low, bucket.high, skip, TG_WINDOW, window);
            sorted = tg_sort(window, held);
        }
        positions[k] = sorted[rank - first].position;
    }
    return 0;
}

#endif
