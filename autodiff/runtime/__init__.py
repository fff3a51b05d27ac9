"""The layer above the compiler: gradient checks, custom operators and framework adapters."""
