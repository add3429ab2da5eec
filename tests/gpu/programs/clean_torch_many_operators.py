# Convolutions, attention, half precision, sorting and indexing at awkward sizes: the kernels of cuDNN, cuBLAS and CUB
# read padding and scratch memory in ways that must not count against the program.
import torch
from torch import nn

torch.manual_seed(0)
convolutions = nn.Sequential(nn.Conv2d(3, 13, 3), nn.BatchNorm2d(13), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()).cuda()
embedding, recurrent = nn.Embedding(101, 24).cuda(), nn.LSTM(24, 17, batch_first=True).cuda()
attention = nn.TransformerEncoderLayer(64, 2, 72, batch_first=True).cuda()
optimizer = torch.optim.Adam([p for part in (convolutions, embedding, recurrent, attention) for p in part.parameters()])
for half in (False, True):
    optimizer.zero_grad()
    with torch.autocast("cuda", dtype=torch.bfloat16, enabled=half):
        loss = convolutions(torch.randn(5, 3, 19, 19, device="cuda")).square().mean()
        loss = loss + attention(torch.randn(3, 37, 64, device="cuda")).square().mean()
    loss = loss + recurrent(embedding(torch.randint(101, (7, 11), device="cuda")))[0].mean()
    loss.backward()
    optimizer.step()

values = torch.randn(100_003, device="cuda")
parts = [values.sort().values.cumsum(0), values[values > 0], values.topk(5).values, values.round().unique()]
square = torch.randn(256, 256, device="cuda", dtype=torch.half)
total = torch.cat(parts).sum() + (square @ square).float().sum() + torch.fft.rfft(values[:1000]).abs().sum()
raise SystemExit(not torch.isfinite(total + loss).item())
