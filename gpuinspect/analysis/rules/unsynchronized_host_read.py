from gpuinspect.analysis.host.race_rule import GuardBudget, HostRace
from gpuinspect.analysis.state import ProcessState
from gpuinspect.trace.events import Event


class UnsynchronizedHostRead(HostRace):
    """The host read pinned, mapped or managed memory that GPU work had not finished writing.

    Launches and asynchronous copies return at once. Until the host has waited for them it may see old bytes, so the
    result stays 0, or is right only sometimes. The race is reported even when the answer came out right.

    Against a copy this is an error. Against a kernel it is an error if the bytes changed between the launch and the
    wait, and nothing if they stayed the same. If that cannot be known, it is a warning when the launch looks sized for
    the whole buffer and a note otherwise. Polling one word is synchronization by hand: a note.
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

    def __init__(self, state: ProcessState) -> None:
        super().__init__(state)
        self._budget = GuardBudget(state)

    def on_guard_lifted(self, event: Event) -> None:
        self._budget.lifted(event)

    def review(self, time: int, final: bool) -> None:
        super().review(time, final)
        self._budget.review(time)
