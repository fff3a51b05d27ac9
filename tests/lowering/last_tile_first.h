/* Stands in for threads.h. One thread takes a parallel loop's steps backwards, so that a tile which
 * overwrites a later one always shows, and not only when it loses a race. */
#define TG_THREADS_H
#define tg_thread() 0
#define tg_default_threads() 1
#define TG_PARALLEL_FOR(step, lo, hi, team) \
    for (int64_t step = ((void)(team), hi) - 1; step >= (lo); step--)
#define TG_STATIC_FOR TG_PARALLEL_FOR
