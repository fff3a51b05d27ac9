/* Sharing out the steps of a loop among threads. */
#ifndef TG_THREADS_H
#define TG_THREADS_H

#ifdef _OPENMP
#include <omp.h>
#define TG_PRAGMA(text) _Pragma(#text)
TG_FUNCTION int tg_thread(void) { return omp_get_thread_num(); }
TG_FUNCTION int tg_default_threads(void) { return omp_get_max_threads(); }

/* Work stealing. A thread starts on its own share, whose rows the loop before left in its cache,
 * and then helps with the others, which evens out slow cores and uneven steps. */
enum { TG_MAX_SHARES = 64, TG_CLAIMS_PER_SHARE = 16 };

typedef struct {
    int threads, count;
    int64_t steps_per_claim;
    struct __attribute__((aligned(64))) { int64_t next, end; } share[TG_MAX_SHARES];
} tg_shares;

typedef struct {
    int64_t first, end;
    int shares_done;
} tg_claim;

TG_APART tg_shares *tg_share_out(tg_shares *all, int64_t first, int64_t end, int threads) {
    const int count = threads < TG_MAX_SHARES ? threads : TG_MAX_SHARES;
    const int64_t steps = end > first ? end - first : 0;
    all->threads = threads, all->count = count;
    all->steps_per_claim = threads > 1 ? steps / threads / TG_CLAIMS_PER_SHARE + 1 : steps;
    for (int k = 0; k < count; k++) {
        all->share[k].next = first;
        all->share[k].end = first += steps / count + (k < steps % count);
    }
    return all;
}

/* Returns 0 once every step has been claimed. */
TG_APART int tg_claim_steps(tg_shares *all, tg_claim *claim) {
    for (const int64_t most = all->steps_per_claim; claim->shares_done < all->count;) {
        const int k = (tg_thread() + claim->shares_done) % all->count;
        const int64_t end = all->share[k].end;
        if (__atomic_load_n(&all->share[k].next, __ATOMIC_RELAXED) < end) {
            claim->first = __atomic_fetch_add(&all->share[k].next, most, __ATOMIC_RELAXED);
            claim->end = end - claim->first > most ? claim->first + most : end;
            if (claim->first < end) return 1;
        }
        claim->shares_done++;
    }
    return 0;
}

#define TG_PARALLEL_FOR(step, lo, hi, team) \
    for (tg_shares tg_room, *tg_all = tg_share_out(&tg_room, lo, hi, team); tg_all; tg_all = NULL) \
        TG_PRAGMA(omp parallel num_threads(tg_all->threads)) \
        for (tg_claim tg_own = {0, 0, 0}; tg_claim_steps(tg_all, &tg_own);) \
            for (int64_t step = tg_own.first; step < tg_own.end; step++)

/* Within a loop over time the steps are short, so each thread keeps to its own share. */
#define TG_STATIC_FOR(step, lo, hi, team) \
    TG_PRAGMA(omp parallel for num_threads(team) schedule(static)) \
    for (int64_t step = lo; step < (hi); step++)
#else
TG_FUNCTION int tg_thread(void) { return 0; }
TG_FUNCTION int tg_default_threads(void) { return 1; }
#define TG_PARALLEL_FOR(step, lo, hi, team) for (int64_t step = ((void)(team), lo); step < (hi); step++)
#define TG_STATIC_FOR TG_PARALLEL_FOR
#endif

#endif
