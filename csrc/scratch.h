/* Keep freed scratch for the next call, which then faults in no pages.
 *
 * The loader points `tegrad_pool` at one pool for the whole process, so a backward kernel takes over
 * the memory of its forward one. Nobody waits for the pool: a thread that finds it busy uses malloc.
 */
#define TG_POOL_BLOCKS 64
#define TG_POOL_BYTES ((size_t)64 << 20)
#define TG_MIN_POOLED_BYTES ((size_t)64 << 10) /* malloc keeps smaller blocks by itself */

/* The line before the memory. `owner` stands for the library that used it last. */
typedef struct {
    _Alignas(64) size_t bytes;
    const void *owner;
} tg_block;

typedef struct {
    int is_busy, count;
    size_t bytes;
    tg_block *blocks[TG_POOL_BLOCKS]; /* the oldest first */
} tg_pool;

__attribute__((weak)) tg_pool *tegrad_pool;

TG_FUNCTION int tg_enter_pool(void) {
    return tegrad_pool && !__atomic_exchange_n(&tegrad_pool->is_busy, 1, __ATOMIC_ACQUIRE);
}

TG_FUNCTION void tg_leave_pool(void) {
    __atomic_store_n(&tegrad_pool->is_busy, 0, __ATOMIC_RELEASE);
}

TG_FUNCTION tg_block *tg_remove_block(int at) {
    tg_block *block = tegrad_pool->blocks[at];
    tegrad_pool->bytes -= block->bytes;
    for (tegrad_pool->count--; at < tegrad_pool->count; at++)
        tegrad_pool->blocks[at] = tegrad_pool->blocks[at + 1];
    return block;
}

/* As tg_allocate. It takes the smallest block that fits, unless that is over twice too large. */
TG_FUNCTION void *tg_take(int64_t count, int64_t item_size) {
    size_t bytes;
    if (count < 0 || item_size < 0) return NULL;
    if (__builtin_mul_overflow((size_t)count, (size_t)item_size, &bytes)) return NULL;
    if (bytes > (size_t)PTRDIFF_MAX / 2) return NULL;
    tg_block *block = NULL;
    if (bytes >= TG_MIN_POOLED_BYTES && tg_enter_pool()) {
        size_t least = 2 * bytes;
        int best = -1;
        for (int at = 0; at < tegrad_pool->count; at++) {
            size_t room = tegrad_pool->blocks[at]->bytes;
            if (room >= bytes && room <= least) least = room, best = at;
        }
        if (best >= 0) block = tg_remove_block(best);
        tg_leave_pool();
    }
    if (!block && (block = tg_allocate((int64_t)(bytes + sizeof *block), 1))) block->bytes = bytes;
    return block ? block + 1 : NULL;
}

TG_FUNCTION void tg_give_back(void *memory) {
    if (!memory) return;
    tg_block *block = (tg_block *)memory - 1;
    if (block->bytes < TG_MIN_POOLED_BYTES || block->bytes > TG_POOL_BYTES || !tg_enter_pool()) {
        free(block);
        return;
    }
    while (tegrad_pool->count == TG_POOL_BLOCKS || tegrad_pool->bytes + block->bytes > TG_POOL_BYTES)
        free(tg_remove_block(0));
    block->owner = &tegrad_pool;
    tegrad_pool->blocks[tegrad_pool->count++] = block;
    tegrad_pool->bytes += block->bytes;
    tg_leave_pool();
}

__attribute__((destructor)) static void tg_free_own_blocks(void) {
    if (!tg_enter_pool()) return;
    for (int at = tegrad_pool->count - 1; at >= 0; at--)
        if (tegrad_pool->blocks[at]->owner == &tegrad_pool) free(tg_remove_block(at));
    tg_leave_pool();
}
