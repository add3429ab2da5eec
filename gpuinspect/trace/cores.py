"""How many threads it pays to give to encoding and decoding."""

import os
import sys

# A batch job may be given 2 of a machine's 200 cores.
USABLE_CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
