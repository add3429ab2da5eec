"""Eight processes, each running 600,000 small eager operators, as the ranks of one node would."""

import subprocess
import sys
import time


def rank():
    import torch

    x = torch.ones(256, device="cuda")
    for step in range(601):
        if step == 1:
            start = time.perf_counter()
        y = x
        for _ in range(1000):
            y = y * 1.0
        y[0].item()
    print(time.perf_counter() - start)


if sys.argv[1:] == ["rank"]:
    rank()
else:
    ranks = [subprocess.Popen([sys.executable, __file__, "rank"], stdout=subprocess.PIPE) for _ in range(8)]
    print("loop", max(float(process.communicate()[0]) for process in ranks))
    print("result", len(ranks))
    print("ended", time.time())
