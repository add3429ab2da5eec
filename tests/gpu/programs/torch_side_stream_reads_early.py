# A side stream scales a tensor that the default stream has not finished computing.
import sys

import torch


def main(bug):
    side = torch.cuda.Stream()
    inputs = torch.ones(1 << 20, device="cuda")
    hidden, scaled = torch.zeros_like(inputs), torch.zeros_like(inputs)
    torch.cuda.synchronize()

    torch.cuda._sleep(40_000_000)
    torch.add(inputs, inputs, out=hidden)
    if not bug:
        side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.mul(hidden, 3, out=scaled)  # EXPECT: stream-race

    torch.cuda.synchronize()
    return scaled[-1].item() == 6


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1:] == ["bug"]) else 1)
