# A new batch is bound to the name of a graph's input instead of being copied into it, which frees the captured tensor.
import sys

import torch


def main(bug):
    model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.GELU(), torch.nn.Linear(256, 8)).cuda()
    batch = torch.zeros(32, 64, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        model(batch - 1)
        with torch.cuda.graph(graph):
            logits = model(batch - 1)

        for step in range(3):
            fresh = torch.full((32, 64), float(step), device="cuda")
            if bug:
                batch = fresh
            else:
                batch.copy_(fresh)
            graph.replay()  # EXPECT: use-after-free
        return torch.allclose(logits, model(batch - 1), atol=1e-3)


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1:] == ["bug"]) else 1)
