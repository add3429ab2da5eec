// The things that a program makes: contexts, streams, buffers, and the work that ties them together.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "event.h"
#include "extent.h"
#include "ordering.h"

namespace gpuinspect::core {

struct Buffer;
struct Work;
struct CheckedGraph;
using BufferPtr = Ref<Buffer>;
using WorkPtr = Ref<Work>;

struct Context {
    uint32_t id, number;
    ContextClock* clock;
    std::optional<Call> created{};  // none for a green context, whose creation is not announced
    std::optional<Call> destroyed{}, first_use{};
    bool did_work = false, has_row = false;

    int32_t device() const { return created && created->value <= INT32_MAX ? int32_t(created->value) : -1; }
};

struct Stream {
    uint32_t id;
    uint64_t handle;
    uint32_t number;  // among the created streams, or the thread of a per-thread stream
    Context* context;
    ClockId clock;
    StreamMode mode;
    std::optional<Call> created{}, destroyed{};
    bool is_retired = false;  // destroyed, or gone with its context, thread or graph
    uint64_t latest_work = 0, last_use = 0;
};
using StreamPtr = Ref<Stream>;

// What the checks need to know of a kernel's parameter. gpuinspect/analysis/kernel_code/signatures.py decides it.
enum Trait : uint8_t { POINTER = 1, STRUCT = 2, WRITABLE = 4, EXACT = 8, LARGE = 16 };
// These are learnt later, from the kernel's machine code. They only rule out races that would depend on that code.
enum Learnt : uint8_t { NEVER_WRITTEN = 32, NEVER_RACES = 64 };
struct Parameter {
    uint8_t traits;
    uint16_t type;  // the same for parameters of one type
};
struct Kernel {
    bool is_plain = false;  // its parameters cannot lead it to any other buffer
    std::vector<Parameter> parameters;
};

constexpr int32_t NO_PARAMETER = -1, SCATTERED = -2;

// A work's use of a buffer. With a `parameter` it is only a possible one, from the pointer to the buffer's end.
struct Access {
    BufferPtr buffer;
    Extent extent;
    bool writes;
    int32_t parameter = NO_PARAMETER;  // SCATTERED: a deep run saw some of these bytes touched
    uint8_t traits = EXACT;
    bool atomic = false;
    int32_t given_as = NO_PARAMETER;  // for what a deep run saw

    bool is_certain() const { return parameter == NO_PARAMETER; }
};

// One end of a copy or memset, as of its call.
struct Operand {
    bool is_destination;
    Extent extent;
    Side declared, actual;
    BufferPtr buffer;  // live or freed
    bool is_live;
    Kind kind;
};

struct StaleArgument {
    int32_t parameter;
    BufferPtr buffer;
    bool is_base;  // it points at the buffer's first byte
};

struct Work {
    uint64_t id;
    uint32_t step;  // its place in its graph, whose nodes may share an id
    Call call;
    std::string payload;
    StreamPtr stream;
    Point point;
    std::vector<Access> accesses{};
    std::vector<Operand> operands{};  // the destination, and then a copy's source
    std::vector<StaleArgument> stale_arguments{};
    Direction direction = Direction::NONE;
    bool is_observed = false;         // `accesses` holds all that the kernel did
    uint64_t incident_key = 0;        // see incidents.h
    Ref<const CheckedGraph> graph{};  // for a replay that stands for all its nodes
};

struct Use {
    WorkPtr work;      // says when, and keeps the other two alive
    const Work* node;  // says what: the work itself, or one of its nodes
    const Access* access;
};

// An address that a node is given inside a pool's segment. Blocks come and go there without a change to the graph.
struct PooledAddress {
    const Work* node;
    uint64_t address;
    int32_t parameter;
    uint8_t traits;
    BufferPtr block;  // the one that the node used, if any
};

// A graph's nodes as they were last checked.
struct CheckedGraph {
    std::vector<WorkPtr> nodes;
    std::vector<std::pair<const Work*, const Access*>> last_accesses;  // one for each distinct range
    std::vector<std::pair<BufferPtr, bool>> buffers;                   // each with whether it had been freed
    std::vector<PooledAddress> pooled_addresses;                       // those that `buffers` does not cover
    Call launch;
    uint64_t memory_version, outcomes_version;
    bool had_pointers_in_symbols, has_opaque_kernel;
};

// Holds a buffer on behalf of the address space. Buffers and their unfinished work refer to each other, and this
// breaks that cycle when the buffer leaves.
class BufferOwner {
  public:
    explicit BufferOwner(BufferPtr buffer) : buffer_(std::move(buffer)) {}
    BufferOwner(BufferOwner&&) = default;
    BufferOwner& operator=(BufferOwner&& other) noexcept {
        std::swap(buffer_, other.buffer_);
        return *this;
    }
    ~BufferOwner();

    Buffer* operator->() const { return buffer_.get(); }
    const BufferPtr& get() const { return buffer_; }

  private:
    BufferPtr buffer_;
};

struct Buffer {
    // What the hot check reads of a use, so that it need not follow the pointers.
    struct NotedUse : Use {
        ClockId clock;
        bool by_kernel;
        Tick tick;
        uint64_t begin;
    };

    uint64_t id;  // 0 for memory that is not the program's own allocation: symbols and imports
    uint64_t serial;
    uint64_t address, size;
    Origin origin;
    Kind kind;
    Context* context;
    Call allocated;
    uint64_t work_before;  // how much had been queued by then

    std::optional<Call> freed{};  // by a free, or by the end of its context
    bool is_evicted = false;      // its address no longer leads to it
    uint32_t pool = 0;            // the name's id, for a pool's block and for its segment
    BufferPtr segment{};          // a block's
    TensorRole role = TensorRole::UNKNOWN;
    uint32_t module = 0, tensor = 0;  // names' ids
    uint64_t alias = 0;               // its other address, for the GPU
    StreamPtr ready_on{};             // where a stream-ordered allocation takes effect
    Point ready{};
    bool blocking_calls_finish = false;
    bool is_shared_outside = false;  // with another process or a device, whose accesses are invisible
    bool is_exported = false;        // by an IPC handle

    std::vector<NotedUse> uses{};         // unfinished when last looked at, oldest first
    std::vector<BufferOwner> replaced{};  // blocks that were in its place, and may still be in use
    uint64_t last_use = 0, last_transfer = 0, last_upload_size = 0;
    uint64_t read_end = 0, filled_end = 0;  // the highest addresses that copies have reached
    bool may_be_written = false;            // anywhere, by a kernel
    uint64_t written_begin = UINT64_MAX, written_end = 0;
    std::vector<uint32_t> users{};  // the first few threads other than the allocating one

    size_t row = 0;
    uint64_t row_generation = 0;

    uint64_t end() const { return address + size; }
    bool died_with_context() const { return freed && freed->op == Op::CONTEXT_DESTROY; }
    // Whether all that can have been written lies between `written_begin` and `written_end`.
    bool has_known_writes() const {
        return !may_be_written && kind == Kind::DEVICE && !(segment ? *segment : *this).is_shared_outside &&
               is_one_of(origin, Origin::DEVICE, Origin::PITCHED, Origin::STREAM_ORDERED, Origin::BLOCK);
    }
    void forget_uses() {
        uses = std::vector<NotedUse>();
        replaced.clear();
    }
};

inline BufferOwner::~BufferOwner() {
    if (!buffer_) return;
    buffer_->is_evicted = true;
    buffer_->forget_uses();
}

// A CUDA event's latest record.
struct EventRecord {
    VectorClock covers;
    std::optional<Call> recorded{};
    StreamPtr stream{};
    uint64_t after_work = 0;
};

// A wait that the program wrote, kept to explain why it did not cover something.
struct Wait {
    Call call;
    VectorClock covers;
    StreamPtr stream{};  // the one waited for
    std::optional<EventRecord> record{};
    StreamPtr waiter{};  // none if the host waited
};

}  // namespace gpuinspect::core
