"""Two workers, of torchrun or else of multiprocessing. Worker N allocates (N + 1) * 4 MiB."""

import multiprocessing
import os

import torch


def work(index):
    assert torch.ones((index + 1) << 20, device="cuda").sum().item() == (index + 1) << 20


if __name__ == "__main__" and "RANK" in os.environ:
    work(int(os.environ["RANK"]))
elif __name__ == "__main__":
    workers = [multiprocessing.get_context("fork").Process(target=work, args=(index,)) for index in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
