from gpuinspect.analysis.findings import Findings
from gpuinspect.analysis.host.race_rule import HostRace
from gpuinspect.analysis.model import Buffer
from gpuinspect.analysis.state import ProcessState

_MOST_UNGUARDED = 500


class UnsynchronizedHostRead(HostRace):
    """The host read pinned, mapped or managed memory that GPU work had not finished writing.

    Launches and asynchronous copies return at once. Until the host has waited for them it may see old bytes, so the
    result stays 0, or is right only sometimes. The race is reported even when the answer came out right.

    Against a copy this is an error. Against a kernel it is an error if the bytes changed between the launch and the
    wait, and nothing if they stayed the same or the kernel's machine code never writes there. Otherwise it is a warning
    if that code writes these bytes or the launch looks sized for the whole buffer, and else a note.
    Polling one word is synchronization by hand: a note. A loop that ends on its first read is known by its machine
    code or an atomic load, or by two of these: the word had changed, the line is a `while` condition, and the kernel's
    parameter is `volatile` or atomic. A value that goes straight into a product or a sum is not being polled.
    """

    name = "unsynchronized-host-read"
    writes = False
    faulty = """
        answer<<<1, 1>>>(mapped);
        printf("%d\\n", *mapped);
    """
    fixed = """
        answer<<<1, 1>>>(mapped);
        cudaDeviceSynchronize();
        printf("%d\\n", *mapped);
    """

    def __init__(self, state: ProcessState, findings: Findings) -> None:
        super().__init__(state, findings)
        self._unguarded: dict[int, Buffer] = {}

    def on_guard_lifted(self, buffer: Buffer) -> None:
        if len(self._unguarded) < _MOST_UNGUARDED:
            self._unguarded[buffer.id] = buffer

    def review(self, time: int, final: bool) -> None:
        super().review(time, final)
        names = [buffer.label for key, buffer in self._unguarded.items() if key not in self.findings.explained_buffers]
        text = (
            f"not every host access to {', '.join(names[:3])}{' and others' if names[3:] else ''} was checked: the "
            "host kept using pages with bytes in flight, so their guard was lifted to keep the program fast"
        )
        self.findings.remark((self.state.process, "lifted"), time, text if names else "", gap=True)
