/* The runtime of generated kernels: memory, threads and every scalar function.
 *
 * A scalar function is tg_OP_TAG, where TAG is f32, f64, i8 .. i64 or u8 .. u64. For vectors,
 * include vector.h next. Compile with -fwrapv -ffp-contract=off, and link with -lm.
 */
#ifndef TEGRAD_H
#define TEGRAD_H

#include <stdint.h>
#include <stdlib.h>
#ifdef __linux__
#include <sys/mman.h>
#endif

#include "abi.h"
#include "target.h"
#include "threads.h"

#ifndef INFINITY
#define INFINITY (__builtin_inff())
#endif
#ifndef NAN
#define NAN (__builtin_nanf(""))
#endif

/* Memory aligned to a cache line, to be released with free(). NULL always means failure. */
TG_FUNCTION void *tg_allocate(int64_t count, int64_t item_size) {
    const size_t line = 64;
    size_t bytes;
    if (count < 0 || item_size < 0) return NULL;
    /* With signed operands, clang calls a function that gcc's library for ARM lacks. */
    if (__builtin_mul_overflow((size_t)count, (size_t)item_size, &bytes)) return NULL;
    if (bytes > (size_t)PTRDIFF_MAX - line) return NULL;
    /* aligned_alloc wants a multiple of the alignment, and may answer NULL to a size of 0. */
    void *memory = aligned_alloc(line, bytes ? (bytes + line - 1) / line * line : line);
#ifdef MADV_HUGEPAGE
    /* malloc maps a large block afresh at each call, and small pages would each cost a fault. */
    const uintptr_t page = 4096, start = ((uintptr_t)memory + page - 1) & -page;
    if (memory && bytes >= 4 << 20) madvise((void *)start, bytes - page, MADV_HUGEPAGE);
#endif
    return memory;
}

#ifdef TG_POOLED
#include "scratch.h"
#else
#define tg_take tg_allocate
#define tg_give_back free
#endif

/* A kernel notes its memory in an array of slots, to free it from wherever it fails. Were these
 * inlined, the time to compile would grow with the square of the number of tensors. */
TG_APART void *tg_hold(void **slot, int64_t count, int64_t item_size) {
    return *slot = tg_take(count, item_size);
}

TG_APART void tg_release(void **slots, int count) {
    for (int i = 0; i < count; i++) tg_give_back(slots[i]), slots[i] = NULL;
}

/* A count of elements, rounded up so that threads' parts of an array share no cache line. */
TG_FUNCTION int64_t tg_padded(int64_t count) { return (count + 63) & -64; }

/* A hint, which is harmless at any offset. */
TG_FUNCTION void tg_prefetch(const void *array, int64_t offset, size_t item_size) {
    __builtin_prefetch((const void *)((uintptr_t)array + (uintptr_t)offset * item_size));
}

/* Set a status that several threads share. */
TG_FUNCTION void tg_raise(int *status, int value) {
    __atomic_store_n(status, value, __ATOMIC_RELAXED);
}

/* Scalars are the one-lane instance of the vector templates, so both give the same bits. */
#pragma push_macro("TG_LANES")
#undef TG_LANES
#define TG_LANES 1
#include "each_type.h"
#undef TG_LANES
#pragma pop_macro("TG_LANES")

#endif
