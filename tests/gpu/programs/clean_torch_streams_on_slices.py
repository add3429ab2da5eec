# Four streams share weights that they only read, and each writes its own rows or columns of one result.
import torch

streams = [torch.cuda.Stream() for _ in range(4)]
weights, inputs = torch.randn(256, 256, device="cuda"), torch.randn(1024, 256, device="cuda")
rows, columns = torch.empty_like(inputs), torch.empty_like(inputs)
torch.cuda.synchronize()
for _ in range(3):
    for index, stream in enumerate(streams):
        with torch.cuda.stream(stream):
            own = rows.chunk(4)[index]
            torch.mm(inputs.chunk(4)[index], weights, out=own)
            own.relu_()
            torch.mul(inputs[:, index::4], 2, out=columns[:, index::4])
torch.cuda.synchronize()
assert torch.equal(columns, inputs * 2)
