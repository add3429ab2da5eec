from gpuinspect.analysis.rule import Rule


class StrayContext(Rule):
    """A context was created, holds GPU memory, and did no work, while another context did.

    Every context costs hundreds of megabytes. The usual cause is a CUDA call that comes before `cudaSetDevice`, or on a
    thread that never calls it, and so starts device 0. This is a note.
    """

    name = "stray-context"
    faulty = """
        cudaFree(0);
        cudaSetDevice(local_rank);
    """
    fixed = """
        cudaSetDevice(local_rank);
        cudaFree(0);
    """

    def review(self, time: int, final: bool) -> None:
        contexts = self.state.contexts.values()
        if not final or not any(context.did_work and not context.destroyed for context in contexts):
            return
        holding = {buffer.context for buffer in self.state.memory.allocations() if buffer.last_use}
        for context in contexts:
            made = context.created
            if made and not context.did_work and not context.destroyed and context not in holding:
                self.report(
                    "note",
                    f"{context.label} on GPU {context.device} holds memory and does no work",
                    [self.tell.step(made, f"{self.tell.api(made)} creates {context.label} here")],
                    "A thread's first CUDA call starts a context on its current device, which is 0 unless it was set.",
                    "call cudaSetDevice before any other CUDA call on each thread, or set CUDA_VISIBLE_DEVICES",
                )
