#include "workspace.h"

#include <algorithm>
#include <utility>

#include "cuda/driver.h"
#include "modules.h"

namespace gpuinspect::deep {
namespace {

constexpr size_t STAGING_BYTES = 32 << 20, SMALLEST_STAGING = 1024, LONGEST_HOLE = 4096;
// Bitmaps for 2 GiB of accesses in flight take 256 MiB. A GPU with little to spare gets fewer.
constexpr size_t MOST_PAGES = 1 << 15, FEWEST_PAGES = 1 << 9, SHARE_OF_FREE_MEMORY = 16, SHARE_EXPECTED = 8;
static_assert(std::max<size_t>(MOST_PAGES, SEEN_SLOTS) <= HARVEST_BLOCKS * HELPER_THREADS);

// An allocation would otherwise break a capture that another thread has under way.
struct RelaxedCapture {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    RelaxedCapture() { QUERY(cuThreadExchangeStreamCaptureMode, &mode); }
    ~RelaxedCapture() { QUERY(cuThreadExchangeStreamCaptureMode, &mode); }
};

// On a stream of its own, which waits for nothing of the program's.
bool clear(CUdeviceptr address, size_t bytes) {
    CUstream stream;
    if (!QUERY(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING)) return false;
    const bool cleared = QUERY(cuMemsetD8Async, address, 0, bytes, stream) && QUERY(cuStreamSynchronize, stream);
    QUERY(cuStreamDestroy, stream);
    return cleared;
}

}  // namespace

std::unique_ptr<Workspace> Workspace::create() {
    const RelaxedCapture relaxed;
    auto made = std::make_unique<Workspace>();
    const std::string image = modules::device_code("helpers");
    CUmodule module;
    const bool ready =
        !image.empty() && QUERY(cuModuleLoadData, &module, image.data()) &&
        QUERY(cuModuleGetFunction, &made->prepare_, module, "gpuinspect_prepare") &&
        QUERY(cuModuleGetFunction, &made->harvest_, module, "gpuinspect_harvest") &&
        QUERY(cuFuncGetAttribute, &made->prepare_frame_bytes_, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, made->prepare_) &&
        made->allocate();
    return ready ? std::move(made) : nullptr;
}

bool Workspace::allocate() {
    size_t available = 0, total = 0, pages = MOST_PAGES;
    QUERY(cuMemGetInfo, &available, &total);
    while (pages > FEWEST_PAGES && pages * PAGE_WORDS * sizeof(u32) > available / SHARE_OF_FREE_MEMORY) pages /= 2;
    const size_t bitmap_bytes = pages * PAGE_WORDS * sizeof(u32), page_bytes = pages * sizeof(Page);
    const size_t bytes = STAGING_BYTES + bitmap_bytes + page_bytes + sizeof(Shared);
    CUdeviceptr device;
    void* host;
    if (!QUERY(cuMemAlloc, &device, bytes)) return false;
    if (!clear(device, bytes) ||
        !QUERY(cuMemHostAlloc, &host, STAGING_BYTES + sizeof(Queue), CU_MEMHOSTALLOC_DEVICEMAP)) {
        QUERY(cuMemFree, device);
        return false;
    }
    unused_ = {static_cast<char*>(host), reinterpret_cast<char*>(device), STAGING_BYTES};
    common_.queue = queue_ = new (unused_.host + STAGING_BYTES) Queue{};
    common_.bitmaps = reinterpret_cast<u32*>(device + STAGING_BYTES);
    common_.pages = reinterpret_cast<Page*>(device + STAGING_BYTES + bitmap_bytes);
    common_.shared = reinterpret_cast<Shared*>(common_.pages + pages);
    common_.page_mask = pages - 1;
    return true;
}

Workspace::Staging Workspace::take(size_t bytes) {
    size_t capacity = SMALLEST_STAGING;
    while (capacity < bytes) capacity *= 2;
    for (auto kept = returned_.lower_bound(capacity); kept != returned_.end(); kept++) {
        if (kept->second.empty() || (kept->first > capacity && capacity <= unused_.capacity)) continue;
        const Staging staging = kept->second.back();
        kept->second.pop_back();
        return staging;
    }
    if (capacity > unused_.capacity) return {};
    unused_.capacity -= capacity;
    lent_++;
    return {unused_.host + unused_.capacity, unused_.device + unused_.capacity, capacity};
}

void Workspace::give_back(const Staging& staging) {
    returned_[staging.capacity].push_back(staging);
    size_t kept = 0;
    for (const auto& [capacity, pieces] : returned_) kept += pieces.size();
    if (kept < lent_) return;
    returned_.clear();
    lent_ = 0;
    unused_.capacity = STAGING_BYTES;
}

Launch Workspace::header(u32 id, const Range* ranges, u32 range_count) const {
    Launch launch = common_;
    launch.id = id;
    launch.taken = queue_->taken;
    launch.ranges = ranges;
    launch.range_count = range_count;
    return launch;
}

bool Workspace::queue_upload(const Staging& staging, size_t bytes, Expected expected, CUstream stream) const {
    u32 units = bytes / 16;
    char *target = staging.device, *source = staging.host;
    u32 pages = 0;
    for (u32& count : expected.pages)
        pages += count = pages + count <= common_.page_mask / SHARE_EXPECTED + 16 ? count : 0;
    int frame_bytes = prepare_frame_bytes_;
    void* arguments[] = {&target, &source, &units, staging.host, &expected, &frame_bytes};
    return QUERY(cuLaunchKernel, prepare_, std::max(units, pages) / HELPER_THREADS + 1, 1, 1, HELPER_THREADS, 1, 1, 0,
                 stream, arguments, nullptr);
}

CUresult Workspace::queue_harvest(const Staging& staging, u32 launches, CUstream stream) const {
    char* headers = staging.device;
    void* arguments[] = {&headers, &launches};
    static const auto launch = reinterpret_cast<decltype(&cuLaunchKernel)>(driver::look_up("cuLaunchKernel"));
    return launch(harvest_, HARVEST_BLOCKS, 1, 1, HELPER_THREADS, 1, 1, 0, stream, arguments, nullptr);
}

bool Workspace::receive(Item& item, bool past_holes) {
    for (u64 place = queue_->taken; place <= queue_->taken + (past_holes ? LONGEST_HOLE : 0); place++) {
        Item& next = queue_->items[place % QUEUE_ITEMS];
        if (!__atomic_load_n(&next.tag, __ATOMIC_ACQUIRE) || !__atomic_load_n(&next.detail, __ATOMIC_ACQUIRE)) continue;
        item = std::exchange(next, {});
        __atomic_store_n(&queue_->taken, place + 1, __ATOMIC_RELEASE);
        return true;
    }
    return false;
}

}  // namespace gpuinspect::deep
