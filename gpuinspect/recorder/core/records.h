// What the recorder writes. gpuinspect/trace/events.py mirrors the enums, and a test holds the two together.
#pragma once

#include <cstdint>

namespace gpuinspect {

enum class Op : uint8_t {
    CONTINUATION = 0,
    // Definitions, which the collector turns into tables of their own.
    DEFINE_NAME = 1,
    DEFINE_STACK = 2,
    DEFINE_MODULE = 3,
    DEFINE_KERNEL = 4,
    DEFINE_PYTHON_FRAME = 5,
    DEFINE_PROCESS = 6,
    DEFINE_THREAD = 7,
    DEFINE_DEVICE = 8,
    GPU_TIME = 9,
    GAP = 10,
    RANGE = 11,
    THREAD_STATE = 12,
    DEFINE_KERNEL_STACK = 13,
    // Events.
    CONTEXT_CREATE = 16,
    CONTEXT_DESTROY = 17,
    CONTEXT_SET = 18,
    THREAD_EXIT = 19,
    PROCESS_EXIT = 20,
    LOST = 21,
    STREAM_CREATE = 22,
    STREAM_DESTROY = 23,
    EVENT_RECORD = 24,
    EVENT_RESET = 25,
    STREAM_WAIT_EVENT = 26,
    STREAM_WAIT_UNKNOWN = 27,
    STREAM_SIGNAL = 28,
    SYNC_STREAM = 29,
    SYNC_EVENT = 30,
    SYNC_CONTEXT = 31,
    ALLOCATE = 32,
    FREE = 33,
    ALIAS = 34,
    EXPORT = 35,
    COPY = 36,
    MEMSET = 37,
    LAUNCH = 38,
    HOST_FUNCTION = 39,
    HOST_FUNCTION_RUN = 40,
    SET_DEVICE = 41,
    SET_DEVICE_FLAGS = 42,
    OTHER_CALL = 43,
    HOST_ACCESS = 44,
    EVIDENCE = 45,
    GUARD_LIFTED = 46,
    SEGFAULT = 47,
    SYNC_MEMOPS = 48,
    BLOCK_ALLOCATE = 49,
    BLOCK_FREE = 50,
    FOOTPRINT = 51,
    KERNEL_ACCESS = 52,
    GRAPH_DEFINE = 53,
    GRAPH_LAUNCH = 54,
    GRAPH_DESTROY = 55,
    STREAM_STEP = 56,
    TENSOR = 57,
    BACKWARD_END = 58,
    HANDLE_CREATE = 59,
    HANDLE_DESTROY = 60,
    DESTROYED_HANDLE = 61,
    CAPTURE_BEGIN = 62,
    CAPTURE_END = 63,
    HOST_CAPTURE = 64,
    HOST_FREE = 65,
};

enum Flag : uint16_t {
    ENTRY = 1 << 0,         // the call has begun; a later record of the same thread ends it
    VOID = 1 << 1,          // ends a call that did nothing: captured, or retried inside the runtime
    ASYNC = 1 << 2,         // stream-ordered, or a query rather than a wait
    NODE = 1 << 3,          // part of a graph launch; pool blocks allocated during a capture
    RUNTIME = 1 << 4,       // made through the runtime API
    NON_BLOCKING = 1 << 5,  // streams
    PRIMARY = 1 << 5,       // contexts
    MAPPED = 1 << 5,        // pinned allocations; symbols and stream-ordered allocations that are managed
    WRITE = 1 << 5,         // host and kernel accesses, segmentation faults
    UNFINISHED = 1 << 5,    // evidence or a footprint taken before the work was known to be complete
    SOURCE_READ = 1 << 5,   // copies whose source is released on return
    INTERPROCESS = 1 << 5,  // events
    NODES_TIMED = 1 << 5,   // graph launches for which the GPU reports each node's time
    IN_FORWARD = 1 << 5,    // these three are for PyTorch's blocks, as they are allocated and freed
    IN_BACKWARD = 1 << 6,
    IN_OPTIMIZER = 1 << 7,
    COLLECTED = 1 << 9,      // blocks that Python's cycle collector frees
    WHOLE_CONTEXT = 1 << 6,  // event records and waits; blocking peer copies
    ON_HOST = 1 << 6,        // pool and virtual-memory allocations; contexts whose kernels reach pageable memory
    SYSTEM_CALL = 1 << 6,    // host accesses
    TAINTED = 1 << 6,        // evidence about bytes that something else may have written too
    UNSEEN = 1 << 6,         // launches whose arguments could not be read; footprints of kernels without the patch
    FATAL = 1 << 6,          // segmentation faults that no handler takes; gaps that end the recording
    HAS_BASELINE = 1 << 7,   // host accesses
    PARTIAL = 1 << 7,        // footprints that lack some accesses
    FAULTED = 1 << 9,        // footprints of launches that were in flight when the context was lost
    DOUBTFUL = 1 << 9,       // host accesses whose baseline something other than the kernel may have outdated;
                             // kernel accesses to an address that the driver could not be asked about
    CAPTURED = 1 << 9,       // void launches, copies and memsets that became nodes of a graph
    SAMPLED = 1 << 9,        // launches under --deep-first, checked inside or not
    MISSED = 1 << 7,         // those of them that were due for a check, when the patch could not be put back
    FORKED = 1 << 8,         // calls in a child that was forked after CUDA had started
};

enum class Origin : uint8_t {
    DEVICE = 0,
    PITCHED = 1,
    PINNED = 2,
    REGISTERED = 3,
    MANAGED = 4,
    STREAM_ORDERED = 5,
    VIRTUAL = 6,
    ARRAY = 7,
    IMPORTED = 8,
    SYMBOL = 9,
    BLOCK = 10,
};

enum class HandleKind : uint8_t {
    STREAM = 0,
    EVENT = 1,
    GRAPH = 2,
    EXECUTABLE = 3,
};

// What a block of PyTorch's is for.
enum class TensorRole : uint8_t {
    UNKNOWN = 0,
    PARAMETERS = 1,
    GRADIENTS = 2,
    OPTIMIZER = 3,
    ACTIVATIONS = 4,
    TEMPORARY = 5,
    OTHER = 6,
};

// One end of a copy, as the program declared it or as the driver knows it.
enum class Side : uint8_t {
    UNKNOWN = 0,
    HOST = 1,
    DEVICE = 2,
    ARRAY = 3,
    PINNED = 4,
    MANAGED = 5,
    UNMAPPED = 6,
};

constexpr uint64_t LEGACY_STREAM = 1, PER_THREAD_STREAM = 2;
constexpr uint64_t GRAPH_BRANCH = 1ull << 62;  // set in the made-up stream handles of a graph's branches
constexpr uint64_t PYTHON_FRAME = 1ull << 63;  // set in a stack word that is a Python frame's id
constexpr unsigned EVIDENCE_BYTES = 64, INSTRUCTION_BYTES = 16;

// docs/trace-format.md says what address, source, size, handle and value hold for each operation.
struct Record {
    uint64_t stamp;  // the slot's number plus one, stored last
    Op op;
    uint8_t unused;
    uint16_t flags;
    uint32_t thread, context, stack, api;
    int32_t result;
    uint32_t correlation, payload_size;
    uint64_t start, end, stream, address, source, size, handle, value;
    uint32_t node_stack;  // where a graph's node was captured or added
    uint32_t reserved[5];
};
static_assert(sizeof(Record) == 128);

// A payload follows its record in CONTINUATION slots, each after a 16-byte head.
constexpr unsigned PAYLOAD_OFFSET = 16, PAYLOAD_PER_SLOT = sizeof(Record) - PAYLOAD_OFFSET;

struct Sides {
    Side declared_destination, declared_source, actual_destination, actual_source;

    uint64_t pack() const {
        return int(declared_destination) | int(declared_source) << 8 | int(actual_destination) << 16 |
               int(actual_source) << 24;
    }
    static Sides unpack(uint64_t value) {
        return {Side(value), Side(value >> 8), Side(value >> 16), Side(value >> 24)};
    }
};

// The payload of a copy or memset of more than one row.
struct Shape {
    uint64_t width, height, depth, destination_pitch, destination_slice, source_pitch, source_slice;
};

// The payload of a launch: one Dimensions, then an Argument for each scalar and each word that may be a pointer.
struct Dimensions {
    uint32_t grid[3], block[3], shared_bytes;
};
struct __attribute__((packed)) Argument {
    uint64_t value;
    uint16_t parameter;
};
// Set in `parameter` for the rest of a struct: a word of a small one that is neither zero nor like a pointer, and for
// every 32 words a mask of those that are given. Its low half is for the pointers, and its high half for the others.
constexpr uint16_t OTHER_WORD = 1 << 15, WORD_MASK = 1 << 14;
constexpr unsigned LARGEST_WHOLE_STRUCT = 128;

// The payload of a footprint is a run of these: evenly spaced rows of bytes.
struct AccessedExtent {
    uint64_t begin, width, pitch;
    uint32_t rows;
    uint16_t mode;   // 0 read, 1 written, 2 atomically changed
    uint16_t exact;  // if not, only some of these bytes were touched
};

// Why an access inside a kernel was recorded.
enum class ProbeKind : uint8_t {
    STRAY = 0,  // it is outside every allocation and block
    MISALIGNED = 1,
    EARLY_READ = 2,  // of bytes that neither the launch nor, it seems, anything before it has written
    SPILL_UP = 3,    // to the first byte of a buffer, by a launch that also touched the last byte of the one below
    SPILL_DOWN = 4,
    OUTSIDE_SHARED = 5,  // the block's shared memory
    OUTSIDE_LOCAL = 6,   // the thread's stack
};
// Its payload.
struct Position {
    uint32_t block[3], thread[3];
};
// For shared and local memory these follow. Like the access's address, they are offsets in the GPU's window for it.
struct OnChipBounds {
    uint32_t begin, end;
    uint32_t reach;  // where the launch's furthest access to shared memory ended, or 0
};

struct AccessPayload {
    uint8_t instruction[INSTRUCTION_BYTES], baseline[EVIDENCE_BYTES], seen[EVIDENCE_BYTES];
};
struct EvidencePayload {
    uint8_t expected[EVIDENCE_BYTES], final[EVIDENCE_BYTES];
};

}  // namespace gpuinspect
