// What the recorder, the patch and the helper kernels share. NVRTC compiles this too, and has no standard headers.
#pragma once

namespace gpuinspect::deep {

using u32 = unsigned;
using u64 = unsigned long long;

enum Mode : u32 { READ, WRITTEN, ATOMIC };

// Memory that kernels may use, as of one launch: an allocation or a pool's block, at its requested size.
struct alignas(16) Range {
    u64 begin;
    u64 end : 63;
    u64 fresh : 1;  // no earlier work was given it
};

// A launch marks the bytes that it touches in one bitmap for each page and mode. All launches share one hash table of
// these, so none ever waits for another.
constexpr u32 PAGE_SHIFT = 16, PAGE_BYTES = 1 << PAGE_SHIFT, PAGE_WORDS = PAGE_BYTES / 32;
constexpr u32 ID_SHIFT = 40, MODE_SHIFT = 38, ID_MASK = (1 << 24) - 1;
struct alignas(16) Page {
    u64 key;     // launch id, mode and page number; 0 if free
    u64 window;  // two offsets, between which an access needs no closer look
};

enum Kind : u32 {
    RUN = 1,     // every one of these bytes was touched
    SCATTERED,   // some of them were
    DONE,        // the launch has nothing more to report
    STRAY,       // an access outside every range
    MISALIGNED,  // an access that is about to fault
    EARLY_READ,  // a read of fresh bytes that the launch has not written
    FIRST_BYTE,  // an access to the first or last byte of a range that adjoins another
    LAST_BYTE,
    OUTSIDE_SHARED,  // these two have an offset for an address, with the end of that memory above it
    OUTSIDE_LOCAL,
};

// A message to the host. Each half arrives whole, and neither is all zeros.
struct alignas(32) Item {
    u64 address;  // for DONE, the launch's `shared_reach`
    u64 detail;   // a length; for an access, its size above its program counter; for DONE, 1 or INCOMPLETE
    u32 block_x, block_yz, thread_xyz;
    u32 tag;  // mode, kind and launch id
};
constexpr u32 KIND_SHIFT = 24, TAG_MODE_SHIFT = 28, SIZE_SHIFT = 56, INCOMPLETE = 2;

constexpr u32 QUEUE_ITEMS = 1 << 19, SEEN_SLOTS = 1 << 15;

// In host memory, so that it outlives a fault.
struct Queue {
    Item items[QUEUE_ITEMS];
    u64 taken;
};

// One for each context, in device memory.
struct Shared {
    u64 queued;
    u32 stack_top;         // where every thread's stack begins, to grow downwards
    u64 seen[SEEN_SLOTS];  // what has been reported once already
};

// The patch's user data.
struct alignas(16) Launch {
    Page* pages;
    u32 page_mask, id;
    u32* bitmaps;
    const Range* ranges;
    Shared* shared;
    Queue* queue;
    u32 range_count;
    u32 taken;       // from the queue, when the launch was made
    u32 incomplete;  // the table or the queue was full
    u32 listed_runs, finished_blocks;
    u32 shared_reach;  // the end of its furthest access past shared memory
};

// The header is on its way before the driver says which kernel it is for. So the top bits of the pointer to it say
// where that kernel's static shared memory ends, plus one. They are 0 if shared memory is not to be checked.
constexpr u32 STATIC_END_SHIFT = 48;
// From sm_90 on, shared memory begins with this much that belongs to CUDA.
constexpr u32 RESERVED_SHARED_BYTES = 1024;
// Above these bits, an address in shared memory names a block of the cluster.
constexpr u32 WINDOW_BYTES = 1 << 24;

// Large arguments of a launch. Their pages are entered ahead of it, or most warps would be among the first to a page.
struct Expected {
    static constexpr u32 MOST = 8;
    Range ranges[MOST];
    u32 modes[MOST], pages[MOST];
};

constexpr u32 HELPER_THREADS = 256, HARVEST_BLOCKS = 256;

}  // namespace gpuinspect::deep
