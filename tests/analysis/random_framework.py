"""Random programs in the manner of a framework."""

import random

from synthetic import MILLISECOND, PAGEABLE, Program

from gpuinspect.trace.events import LEGACY_STREAM, PER_THREAD_STREAM, Flag, Op, Origin

UNIT, UNITS = 512, 24
PARAMETERS = ["float*", "float const*", "Table", "char*", "float volatile*", "double"]


class Framework:
    """A loop over pooled arrays, in which each seed allows its own few kinds of trouble."""

    def __init__(self, seed):
        self.random, self.program = random.Random(seed), Program()
        self.program.create_context(2)
        others = [self.program.create_stream(0x10), self.program.create_stream(0x20, non_blocking=True)]
        self.streams = self.random.sample([LEGACY_STREAM, PER_THREAD_STREAM, *others], 4)
        self.segments = {self.program.allocate(UNIT * UNITS): self.random.choice(self.streams[:2]) for _ in range(3)}
        self.plain, self.pinned = self.program.allocate(UNIT), self.program.allocate(UNIT * 8, Origin.PINNED)
        self.live, self.freed, self.kept = {}, [], set()
        rare = [getattr(self, name) for name in dir(self) if name.startswith("rarely_")]
        chosen = self.random.sample(rare, self.random.randint(2, 8))
        routine = [self.allocate, self.free, self.launch] * 4 + [self.memset]
        self.actions = chosen + routine * self.random.choice([3, 10, 30])

    def run(self, steps):
        for _ in range(steps):
            segment = self.random.choice(list(self.segments))
            self.program.time += 4 * MILLISECOND
            caller = {"stream": self.segments[segment], "thread": 1 + (self.random.random() < 0.2)}
            self.random.choice(self.actions)(segment, {**caller, "line": self.random.randint(1, 6)})
        self.program.exit()
        return self.program

    def blocks(self, segment):
        return [address for address in self.live if segment <= address < segment + UNIT * UNITS]

    def block(self, segment):
        return self.random.choice(self.blocks(segment) or [self.plain])

    def allocate(self, segment, call, check=True):
        address, size = segment + UNIT * self.random.randrange(UNITS - 3), self.random.choice([100, UNIT, 3 * UNIT])
        if not check or all(address + size <= other or end <= address for other, end in self.live.items()):
            self.program.call(Op.BLOCK_ALLOCATE, "CuPy", address=address, size=size, handle=size + 12, **call)
            self.live[address] = address + size
            return address
        return None

    def free(self, segment, call):
        if (address := self.block(segment)) in self.live and address not in self.kept:
            self.program.call(Op.BLOCK_FREE, "CuPy", address=address, **call)
            del self.live[address]
            self.freed.append(address)

    def launch(self, segment, call, *more):
        declared = self.random.choice(PARAMETERS)
        pointers = [address + self.random.choice([0, 0, 64]) for address in self.blocks(segment)]
        pointers = [*self.random.sample(pointers, min(len(pointers), 2)), *more]
        pointers += self.freed[-1:] if declared == "Table" else []
        self.program.launch(f"kernel<{declared}>", *pointers, declared=declared, **call)

    def memset(self, segment, call, size=100):
        if blocks := self.blocks(segment):
            self.program.call(Op.MEMSET, address=self.random.choice(blocks), size=size, flags=Flag.ASYNC, **call)

    def rarely_long_memset(self, segment, call):
        self.memset(segment, call, 2 * UNIT)

    def rarely_upload(self, segment, call):
        source, size = self.random.choice([self.pinned, PAGEABLE]), self.random.choice([100, 128, 136, UNIT])
        self.program.copy(self.block(segment), source, size, **call)

    def rarely_download(self, segment, call):
        self.program.copy(self.random.choice([self.pinned, PAGEABLE]), self.block(segment), 100, **call)

    def rarely_other_stream(self, segment, call):
        call = {**call, "stream": self.random.choice(self.streams)}
        self.random.choice([self.launch, self.memset, self.rarely_upload, self.rarely_download])(segment, call)

    def rarely_own_memory_on_any_stream(self, segment, call):
        self.program.copy(self.plain, self.pinned, UNIT, **{**call, "stream": self.random.choice(self.streams)})

    def rarely_other_context(self, segment, call):
        self.launch(segment, {**call, "stream": LEGACY_STREAM, "context": 2})

    def rarely_other_memory(self, segment, call):
        self.launch(segment, call, self.random.choice([self.plain, self.pinned, PAGEABLE, segment + UNIT * 5]))

    def rarely_stale_pointer(self, segment, call):
        if self.freed and self.random.random() < 0.5:
            self.launch(segment, call, self.random.choice(self.freed[-8:]))
        elif self.freed:
            self.program.copy(PAGEABLE, self.random.choice(self.freed[-8:]), 100, **call)

    def rarely_keep(self, segment, call):
        if len(self.kept) < 20 and (address := self.allocate(segment, {**call, "line": 7})):
            self.kept.add(address)
            self.launch(segment, call, address)

    def rarely_missed_free(self, segment, call):
        self.allocate(segment, call, check=False)

    def rarely_stray_block(self, segment, call):
        self.allocate(self.random.choice([PAGEABLE, self.pinned, segment + UNIT * 4]), call)

    def rarely_new_segment(self, segment, call):
        self.program.free(segment, thread=call["thread"])
        for address in self.blocks(segment):
            self.freed.append(address)
            del self.live[address]
        address = self.random.choice([segment, segment + UNIT, None])
        self.segments[self.program.allocate(UNIT * UNITS, address=address)] = self.segments.pop(segment)

    def rarely_stream_ordered_memory(self, segment, call):
        address = self.program.allocate(UNIT, Origin.STREAM_ORDERED, flags=Flag.ASYNC, stream=call["stream"])
        self.launch(segment, call, address)
        self.program.free_async(address, self.random.choice(self.streams))

    def rarely_record(self, segment, call):
        self.program.call(Op.EVENT_RECORD, handle=0x100, **call)

    def rarely_wait(self, segment, call):
        op = self.random.choice([Op.STREAM_WAIT_EVENT, Op.SYNC_EVENT, Op.SYNC_STREAM, Op.SYNC_CONTEXT])
        handle, flags = 1 if op == Op.SYNC_CONTEXT else 0x100, self.random.choice([0, 0, Flag.ENTRY])
        self.program.call(op, handle=handle, flags=flags, **{**call, "stream": self.random.choice(self.streams)})

    def rarely_out_of_memory(self, segment, call):
        if self.random.random() < 0.3:
            self.program.call(Op.ALLOCATE, size=UNIT, result=2, line=call["line"], thread=call["thread"])

    def rarely_host_access(self, segment, call):
        self.program.touch(self.pinned, write=self.random.random() < 0.5, line=8)

    def rarely_fault(self, segment, call):
        if self.random.random() < 0.05:
            self.program.synchronize(result=700)
