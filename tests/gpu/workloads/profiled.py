"""Uses torch.profiler, which wants CUPTI for itself."""

import torch

values = torch.ones(1 << 20, device="cuda")
torch.cuda.synchronize()
for _ in range(2):
    with torch.profiler.profile() as profile:
        assert (values * 2).sum().item() == 2 << 20
    print("GPU events:", sum(event.device_type.name == "CUDA" for event in profile.events()))
assert (values + 2).sum().item() == 3 << 20
