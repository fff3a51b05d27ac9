"""`python -m perf_reports` is the `tegrad` command."""

import sys

from perf_reports.cli import main

if __name__ == "__main__":
    sys.exit(main())
