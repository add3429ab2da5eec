"""A transformer's step as a CUDA graph, replayed for each token, with input and output in pinned memory."""

import torch

torch.manual_seed(0)
layers = [torch.nn.TransformerEncoderLayer(128, 4, 256, dropout=0, batch_first=True) for _ in range(6)]
model = torch.nn.Sequential(torch.nn.Embedding(500, 128), *layers, torch.nn.Linear(128, 500)).cuda().eval()
window = torch.zeros(1, 16, dtype=torch.long).pin_memory()
tokens, answer = window.cuda(), torch.zeros((), dtype=torch.long).pin_memory()
graph = torch.cuda.CUDAGraph()
with torch.no_grad():
    model(tokens)
    with torch.cuda.graph(graph):
        logits = model(tokens)
    for _ in range(100):
        tokens.copy_(window, non_blocking=True)
        graph.replay()
        answer.copy_(logits[0, -1].argmax(), non_blocking=True)
        torch.cuda.current_stream().synchronize()
        window.copy_(torch.cat([window[0, 1:], answer[None]]))
    assert torch.allclose(logits, model(tokens), atol=1e-3)
