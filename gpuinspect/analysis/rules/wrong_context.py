from gpuinspect.analysis.model import Access
from gpuinspect.analysis.probes import is_probe
from gpuinspect.analysis.rule import Rule
from gpuinspect.trace import cuda_errors
from gpuinspect.trace.events import Event, Origin
from gpuinspect.trace.schema import Kind


class WrongContext(Rule):
    """A thread called CUDA with no current context, or with a stream that belongs to another one.

    The current context is a property of each thread. The runtime API sets one by itself; the driver API does not, so a
    new thread starts with none, even if its pointers are good.

    Device memory of another context on the same GPU works today, but is not promised to: a note.
    """

    name = "wrong-context"
    precedence = 100
    faulty = """
        std::thread([&] {
            cuMemcpyHtoD(matrix, values, bytes);
        }).join();
    """
    fixed = """
        std::thread([&] {
            cuCtxSetCurrent(context);
            cuMemcpyHtoD(matrix, values, bytes);
        }).join();
    """

    def explain_failure(self, event: Event) -> bool:
        if event.result == cuda_errors.INVALID_CONTEXT and not event.context:
            return not is_probe(self.state, event) and self._report_no_context(event)
        stream = self.state.known_stream(event)
        if event.result != cuda_errors.INVALID_HANDLE or not stream or not stream.created or stream.destroyed:
            return False
        if stream.context.number == event.context:
            return False
        return self.report(
            "error",
            "a stream was used while another context was current",
            [
                self.tell.failure(event, f"is given {stream.phrase} while context {event.context} is current"),
                self.tell.step(stream.created, f"{stream.name} is created here, in {stream.context.label}"),
            ],
            "A stream belongs to the context, and so the device, that was current when it was created.",
            f"make {stream.context.label} current first, with cudaSetDevice or cuCtxSetCurrent",
            root=stream,
        )

    def _report_no_context(self, event: Event) -> bool:
        buffer = next((operand.live for operand in self.state.operands(event) if operand.live), None)
        alive = [context for context in self.state.contexts.values() if context.created and not context.destroyed]
        context = buffer.context if buffer else alive[-1] if alive else None
        places = [self.tell.failure(event, f"is called on {self.tell.thread(event)}, which has no current context")]
        places += [self.tell.allocated(buffer)] if buffer else []
        cause = "The driver API needs a current context, and none has been created."
        fix = "call cuDevicePrimaryCtxRetain and cuCtxSetCurrent first"
        if context and context.created:
            places.append(
                self.tell.step(
                    context.created, f"{context.label} is created here, on {self.tell.thread(context.created)}"
                )
            )
            cause = "Each thread has its own current context, and a new thread starts with none."
            fix = f"call cuCtxSetCurrent with {context.label} on that thread, before {self.tell.line(event)}"
        return self.report(
            "error", "a thread called CUDA with no current context", places, cause, fix, buffer, root=event.thread
        )

    def on_other_context(self, access: Access) -> None:
        work, buffer, context = access.work, access.buffer, access.work.stream.context
        if buffer.kind != Kind.DEVICE or buffer.origin not in (Origin.DEVICE, Origin.PITCHED):
            return
        certain = not (access.parameter and access.parameter.is_struct) and "Peer" not in self.tell.api(work.event)
        if certain and buffer.context.device == context.device >= 0:
            self.report(
                "note",
                "device memory of one context is used in another",
                [self.tell.work(work, f"uses {buffer.describe()} in {context.label}"), self.tell.allocated(buffer)],
                "On one GPU this works today, but the two contexts do not wait for each other, and the memory ends "
                "with its own.",
                f"make {buffer.context.label} current for this call, or allocate in {context.label}",
                buffer,
            )
