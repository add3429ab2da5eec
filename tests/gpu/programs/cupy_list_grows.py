# Every frame is kept in a list, though only its sum is wanted.
import sys

import cupy as cp


def main(bug):
    base, kept, total = cp.ones(1 << 18, dtype=cp.float32), [], 0.0
    for index in range(40):
        frame = base * index  # EXPECT: leak
        total += float(frame.sum())
        kept.append(frame if bug else index)
    return total == sum(range(40)) * (1 << 18)


sys.exit(0 if main(sys.argv[1:] == ["bug"]) else 1)
