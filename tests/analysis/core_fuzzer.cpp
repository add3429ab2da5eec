// Feeds the core events, answers and spools that are made from arbitrary bytes. `sanitized.py` builds and runs it.
// With clang, `-DWITH_LIBFUZZER -fsanitize=fuzzer` lets libFuzzer choose the bytes.
#include <cstdio>
#include <cstdlib>
#include <random>

#include "analysis/core/interface.h"
#include "recorder/core/spool_layout.h"

using namespace gpuinspect;
using namespace gpuinspect::core;

namespace {

constexpr uint64_t BASE = 0x7F0000000000;
constexpr const char* QUERIES[] = {"resolve",
                                   "allocation_at",
                                   "allocation_at_or_below",
                                   "freed_allocation_at",
                                   "array",
                                   "allocations_in",
                                   "blocks_in",
                                   "operands",
                                   "piled_buffers",
                                   "piles",
                                   "known_stream",
                                   "is_finished",
                                   "recent_work",
                                   "recent_waits",
                                   "conflicts_with_host",
                                   "open_calls",
                                   "awaited_work",
                                   "complete",
                                   "watch_thread",
                                   "forget_outcomes",
                                   "define_kernel",
                                   "none"};
constexpr const char* BETWEEN_BATCHES[] = {"settle_streams", "take_remarks", "take_repeats", "end_memory",
                                           "crash_if_segfault_was_last"};
constexpr Op COMMON[] = {Op::ALLOCATE, Op::BLOCK_ALLOCATE, Op::LAUNCH, Op::COPY, Op::GRAPH_LAUNCH, Op::FREE};

// Mostly few distinct values, so that events meet, and now and then any at all.
struct Input {
    const uint8_t *next, *end;

    uint8_t byte() { return next < end ? *next++ : 0; }
    uint64_t any() {
        constexpr uint64_t EDGES[] = {UINT64_MAX, INT64_MAX, 1ull << 63, UINT32_MAX, UINT64_MAX - 512, 1ull << 32};
        uint64_t value = 0;
        for (int i = 0; i < 8; i++) value = value << 8 | byte();
        return value % 2 ? value : EDGES[value / 2 % std::size(EDGES)];
    }
    uint64_t below(unsigned limit) {
        const uint8_t choice = byte();
        return choice > 250 ? any() : choice % limit;
    }
    uint64_t address() { return BASE + 256 * below(16); }
    uint64_t size() { return (32 << below(8) % 64 % 26) - (byte() > 240) * 32; }
    uint64_t handle() { return below(4) | (byte() > 200 ? GRAPH_BRANCH : 0); }
    uint64_t word() { return byte() % 2 ? address() : below(4); }
    template <typename Item, size_t COUNT>
    Item among(const Item (&items)[COUNT]) {
        return items[byte() % COUNT];
    }
};

Input input;
Process* process;

void ask(const char* name, const Words& words) { gpuinspect_process_ask(process, name, words.data(), words.size()); }

void ask_anything(const char* name) {
    Words words(input.byte() % 18);
    for (uint64_t& word : words) word = input.word();
    ask(name, words);
}

void listen(const char* name, const char* arguments, int64_t* reply) {
    *reply = input.byte() % 4 == 3;
    if (name == std::string_view("kernel")) {
        ask("define_kernel",
            {strtoull(arguments + 1, nullptr, 10), input.below(2), input.byte() | 1u, input.byte() | 1u});
    } else if (name == std::string_view("footprint")) {
        Words words{input.below(2), input.below(2), input.below(2), input.below(2), input.below(3)};
        for (int left = input.byte() % 4; left--;)
            words.insert(words.end(), {input.address(), input.address(), input.size(), input.below(3), input.size(),
                                       input.below(2), input.below(4) - 2, input.below(3) - 1, input.below(2)});
        ask("observe", words);
    } else if (input.byte() > 200) {
        ask_anything(input.among(QUERIES));
    }
}

std::string payload_of(Op op) {
    std::string payload;
    auto append = [&](auto value) { payload.append(reinterpret_cast<const char*>(&value), sizeof value); };
    if (op == Op::LAUNCH) {
        append(Dimensions{});
        for (int left = input.byte() % 4; left--;) append(Argument{input.address(), uint16_t(input.below(3))});
    } else if (input.byte() > 200) {
        append(Shape{input.size(), input.below(4), input.below(3), input.size(), input.size(), input.size(),
                     input.size()});
    }
    if (input.byte() > 250) payload.resize(input.byte());
    return payload;
}

void add(const Call& c, const std::string& payload) {
    const int32_t offsets[] = {0, int32_t(payload.size())};
    const EventColumns columns{&c.seq,    &c.op,          &c.flags, &c.thread,     &c.context, &c.stack,      &c.api,
                               &c.result, &c.correlation, &c.start, &c.end,        &c.stream,  &c.address,    &c.source,
                               &c.size,   &c.handle,      &c.value, &c.node_stack, offsets,    payload.data()};
    if (gpuinspect_process_add(process, &columns, 1, payload.size())) return;
    fprintf(stderr, "the core refused an event: %s\n", gpuinspect_error());
    abort();
}

Call next_call(uint64_t seq) {
    Call call{};
    call.seq = input.byte() > 250 ? input.any() : seq;
    call.op = input.byte() % 2 ? input.among(COMMON) : Op(uint8_t(Op::CONTEXT_CREATE) + input.below(42));
    call.flags = input.byte() > 220 ? input.any() : input.byte() & (ASYNC | WRITE);
    call.thread = input.byte() > 220 ? input.below(3) : 1;
    call.context = input.byte() > 220 ? input.below(3) : 1;
    call.stack = call.node_stack = input.byte() > 220 ? input.below(3) : 1;
    call.api = input.below(20);
    call.result = input.byte() > 240 ? input.below(3) : 0;
    call.start = call.end = input.below(250);
    call.stream = input.byte() > 150 ? input.handle() : 3;
    call.handle = call.op == Op::ALIAS ? input.address() : input.handle();
    call.address = input.address(), call.source = input.address(), call.size = input.size();
    call.value = call.op == Op::COPY ? input.any() & 0x07070707 : input.byte() > 150 ? input.below(11) : 0;
    return call;
}

void fuzz_events() {
    SharedIds ids{};
    process = gpuinspect_process_new(&ids, listen);
    for (uint64_t seq = 1; input.next < input.end; seq++) {
        Call call = next_call(seq);
        if (call.op == Op::GRAPH_DEFINE) call.size = input.below(7);
        add(call, payload_of(call.op));
        for (uint64_t left = call.op == Op::GRAPH_DEFINE ? call.size % 7 : 0; left--;) {
            Call step = next_call(seq);
            if (input.byte() % 4) step.op = input.byte() % 2 ? Op::LAUNCH : Op::COPY;
            step.flags |= NODE | VOID, step.thread = call.thread;
            add(step, payload_of(step.op));
        }
        for (int left = call.op == Op::GRAPH_LAUNCH ? input.byte() % 3 : 0; left--;) add(call, "");
        if (input.byte() > 235) ask_anything(input.among(BETWEEN_BATCHES));
        if (input.byte() > 245) gpuinspect_table_clear(gpuinspect_process_table(process, "blocks"));
    }
    gpuinspect_process_delete(process);
}

void fuzz_spool() {
    constexpr uint64_t CAPACITY = 64;
    struct File {
        alignas(SPOOL_HEADER_BYTES) SpoolHeader header;
        alignas(SPOOL_HEADER_BYTES) Record slots[CAPACITY];
    } file{};
    constexpr size_t BYTES = SPOOL_HEADER_BYTES + sizeof file.slots;
    memcpy(file.header.magic, SPOOL_MAGIC, sizeof file.header.magic);
    file.header.capacity = input.byte() > 250 ? input.any() : CAPACITY;
    Spool* spool = gpuinspect_spool_new(reinterpret_cast<char*>(&file), BYTES, input.byte());
    for (uint64_t head = 0; spool && input.next < input.end;) {
        for (int left = input.byte() % 80; left--; head++) {
            Record& slot = file.slots[head % CAPACITY];
            slot.stamp = input.byte() > 250 ? input.any() : head + 1;
            slot.op = Op(input.byte() % 2 ? 0 : input.below(60));
            slot.flags = input.below(2), slot.thread = input.below(3), slot.payload_size = input.below(250);
            slot.start = slot.end = slot.value = input.any();
        }
        file.header.head = input.byte() > 240 ? input.any() : head;
        if (!gpuinspect_spool_read(spool, input.byte() < 240)) abort();
    }
    gpuinspect_spool_delete(spool);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    input = {data, data + size};
    input.byte() % 8 ? fuzz_events() : fuzz_spool();
    return 0;
}

#ifndef WITH_LIBFUZZER
// core_fuzzer FIRST_SEED RUNS
int main(int, char** words) {
    for (long seed = atol(words[1]), end = seed + atol(words[2]); seed < end; seed++) {
        std::mt19937 random(seed);
        std::vector<uint8_t> bytes(random() % 20000);
        for (uint8_t& byte : bytes) byte = random();
        LLVMFuzzerTestOneInput(bytes.data(), bytes.size());
    }
}
#endif
