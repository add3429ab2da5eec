# Correct: a transformer and a convolution, a prefetching side stream, gathered outputs, and a captured graph.
import sys

import torch


def train():
    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    model = torch.nn.Sequential(torch.nn.Conv1d(16, 16, 3, padding=1), torch.nn.TransformerEncoder(layer, 18)).cuda()
    optimizer, side, outputs = torch.optim.AdamW(model.parameters()), torch.cuda.Stream(), []
    for _ in range(20):
        with torch.cuda.stream(side):
            batch = torch.randn(32, 16, 64).pin_memory().cuda(non_blocking=True)
        torch.cuda.current_stream().wait_stream(side)
        batch.record_stream(torch.cuda.current_stream())
        with torch.autocast("cuda", torch.bfloat16):
            output = model(batch)
        optimizer.zero_grad()
        output.float().square().mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        outputs.append(output.detach() + 1)
    return bool(torch.cat(outputs).isfinite().all())


def replay():
    source, graph = torch.ones(256, 256, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = (source * 2).clone() + 1
    source.fill_(3)
    graph.replay()
    return result[0, 0].item() == 7


torch.manual_seed(0)
sys.exit(0 if train() and replay() else 1)
