/* Let Ctrl-C end a long loop. The loader fills in `tegrad_watch`, since only Python's main thread
 * runs signal handlers, and only when it is asked to. */
#include <pthread.h>
#include <time.h>

#define TG_POLL_NANOSECONDS 50000000 /* a poll takes Python's lock, which may mean a wait */

typedef struct {
    int (*has_raised)(void);
    uintptr_t thread;
} tg_watch;

__attribute__((weak)) tg_watch tegrad_watch;

/* Whether the call should end. Other threads learn of it through `status`. */
TG_FUNCTION int tg_interrupted(int *status) {
    static int64_t polled;
    if (tegrad_watch.has_raised && (uintptr_t)pthread_self() == tegrad_watch.thread) {
        struct timespec time;
        timespec_get(&time, TIME_UTC);
        int64_t now = time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
        if (now < polled || now - polled > TG_POLL_NANOSECONDS) {
            polled = now;
            if (!__atomic_load_n(status, __ATOMIC_RELAXED) && tegrad_watch.has_raised())
                tg_raise(status, TG_INTERRUPTED);
        }
    }
    return __atomic_load_n(status, __ATOMIC_RELAXED);
}
