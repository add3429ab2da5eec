from gpuinspect.analysis.rule import Needs, Rule
from gpuinspect.trace.events import Event, Flag


class CudaAfterFork(Rule):
    """A child process called CUDA after being forked from a parent that had already started it.

    The driver's state does not survive a fork, so every call in the child fails. Forking by itself is harmless, and so
    is CUDA in a child that has called `exec`.
    """

    name = "cuda-after-fork"
    needs = Needs.NOTHING
    precedence = 10
    faulty = """
        cudaGetDeviceCount(&devices);
        if (fork() == 0) cudaMalloc(&data, bytes);
    """
    fixed = """
        if (fork() == 0) cudaMalloc(&data, bytes);
        else cudaGetDeviceCount(&devices);
    """

    def explain_failure(self, event: Event) -> bool:
        if not event.flags & Flag.FORKED:
            return False
        if self.state.exit:
            return True  # the parent's exit handlers, run once more
        process = self.state.catalog.processes.get(self.state.process)
        parent = f"process {process.parent_pid}" if process else "its parent"
        return self.report(
            "error",
            "a forked child called CUDA",
            [self.tell.failure(event, f"is called in a child forked from {parent}")],
            "The parent had started CUDA before the fork, and that cannot be inherited. Even counting "
            "devices starts it.",
            'fork before the first CUDA call, or exec in the child; in Python, use the "spawn" start method',
            root="fork",
        )
