"""Show where compiled kernels are kept, and how much room they take.

TEGRAD_CACHE_DIR moves the folder, and TEGRAD_CACHE_MB sets its limit.
"""

import argparse

from lowering.runtime import cache
from perf_reports.common.errors import UsageError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="remove every entry")


def run(arguments: argparse.Namespace) -> int:
    try:
        before = cache.usage()
        if arguments.clear:
            cache.clear()
        usage = cache.usage()
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot use the cache: {error}") from error
    print(f"Folder:  {usage.directory}")
    if arguments.clear:
        print(f"Removed: {before.entries - usage.entries}")
    print(f"Entries: {usage.entries}")
    print(f"Size:    {usage.used / 2**20:.1f} MB of at most {usage.limit / 2**20:.0f} MB")
    return 0
