/* How a kernel is called. lowering/backends/c/abi.py says the same to Python.
 *
 *     buffers   the inputs, the constants and the results, each dense and aligned to its element
 *     sizes     the value of each symbolic size
 *     threads   how many to use, or 0 for OpenMP's count
 *     fault     after a failed check: the index, the extent, and then the value of each axis
 *
 * It returns 0, TG_INTERRUPTED, TG_OUT_OF_MEMORY, or TG_FIRST_CHECK plus the number of the check
 * that failed.
 */
#ifndef TG_ABI_H
#define TG_ABI_H

#include <stdint.h>

enum { TG_INTERRUPTED = -1, TG_OUT_OF_MEMORY = 1, TG_FIRST_CHECK = 2, TG_FAULT_FIRST_AXIS = 2 };

typedef int tg_kernel(void *const *buffers, const int64_t *sizes, int threads, int64_t *fault);
tg_kernel tegrad_kernel;

#endif
