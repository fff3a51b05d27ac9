"""How a kernel is called. csrc/abi.h says the same to C, and explains it."""

ENTRY = "int tegrad_kernel(void *const *buffers, const int64_t *sizes, int threads, int64_t *fault)"
INTERRUPTED = -1
OUT_OF_MEMORY = 1
FIRST_CHECK = 2
FAULT_FIRST_AXIS = 2
