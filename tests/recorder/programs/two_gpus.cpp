// One process on two GPUs, and kernels that are given memory from malloc.
#include "scenario.h"

constexpr size_t MIB = 1 << 20;
constexpr int COUNT = MIB / sizeof(int);

struct Gpu {
    CUcontext context;
    CUstream stream;
    CUevent done;
    CUdeviceptr data;

    Gpu(CUdevice device, size_t size) {
        CU(cuInit(0));
        CU(cuDevicePrimaryCtxRetain(&context, device));
        use();
        stream = new_stream();
        CU(cuEventCreate(&done, 0));
        CU(cuMemAlloc(&data, size));
    }
    ~Gpu() {
        use();
        cuMemFree(data);
    }
    void use() const { CU(cuCtxSetCurrent(context)); }
};

// The first GPU's 2 MiB and the second's 6 MiB, with a kernel still filling the first.
struct Pair {
    Gpu first{0, 2 * MIB}, second{1, 6 * MIB};

    Pair() {
        first.use();
        LAUNCH("fill", first.stream, first.data, 21, COUNT);  // @producer
        CU(cuEventRecord(first.done, first.stream));
        second.use();
    }
    void print_result() const {
        int value;
        CU(cuStreamSynchronize(second.stream));
        CU(cuMemcpy(CUdeviceptr(&value), second.data, sizeof value));
        printf("%d\n", value);
    }
};

#define COPY_TO_SECOND(gpus)                                                                                  \
    CU(cuMemcpyPeerAsync(gpus.second.data, gpus.second.context, gpus.first.data, gpus.first.context, 2 * MIB, \
                         gpus.second.stream))

static void hand_over(const Pair& gpus) {
    CU(cuStreamWaitEvent(gpus.second.stream, gpus.first.done, 0));
    COPY_TO_SECOND(gpus);
    LAUNCH("twice", gpus.second.stream, gpus.second.data, gpus.second.data, COUNT);
    gpus.print_result();
}

SCENARIO_BEFORE_CUDA(copy_after_event) { hand_over(Pair()); }

// Runs until the named file exists.
SCENARIO_BEFORE_CUDA(live) {
    const Pair gpus;
    hand_over(gpus);
    while (access(program_arguments[2], F_OK)) usleep(10'000);
}

SCENARIO_BEFORE_CUDA(peer_kernel_after_event) {
    const Pair gpus;
    CU(cuCtxEnablePeerAccess(gpus.first.context, 0));
    REQUIRE(cuCtxEnablePeerAccess(gpus.first.context, 0) == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    CU(cuStreamWaitEvent(gpus.second.stream, gpus.first.done, 0));
    LAUNCH("twice", gpus.second.stream, gpus.first.data, gpus.second.data, COUNT);
    gpus.print_result();
}

SCENARIO_BEFORE_CUDA(host_waits_for_other_gpus_event) {
    const Pair gpus;
    CU(cuEventSynchronize(gpus.first.done));
    COPY_TO_SECOND(gpus);
    LAUNCH("twice", gpus.second.stream, gpus.second.data, gpus.second.data, COUNT);
    gpus.print_result();
}

SCENARIO_BEFORE_CUDA(blocking_copy_between_default_streams) {
    const Gpu first(0, MIB), second(1, MIB);
    first.use();
    LAUNCH("fill", nullptr, first.data, 21, COUNT);
    second.use();
    CU(cuMemcpyPeer(second.data, second.context, first.data, first.context, MIB));
    LAUNCH("twice", nullptr, second.data, second.data, COUNT);
    first.use();
    LAUNCH("fill", nullptr, first.data, 0, COUNT);
    second.use();
    int value;
    CU(cuMemcpy(CUdeviceptr(&value), second.data, sizeof value));
    printf("%d\n", value);
}

SCENARIO_BEFORE_CUDA(copy_without_wait) {
    const Pair gpus;
    COPY_TO_SECOND(gpus);  // @copy_without_wait
    gpus.print_result();
}

SCENARIO_BEFORE_CUDA(copy_after_wait_for_wrong_gpu) {
    const Pair gpus;
    SYNC();
    COPY_TO_SECOND(gpus);  // @copy_after_wait_for_wrong_gpu
    gpus.print_result();
}

SCENARIO_BEFORE_CUDA(read_after_wait_for_wrong_gpu) {
    const Pair gpus;
    gpus.first.use();
    volatile int* result = pinned(64, CU_MEMHOSTALLOC_PORTABLE);
    COPY_ASYNC(result, gpus.first.data, 64, gpus.first.stream);
    gpus.second.use();
    SYNC();
    printf("%d\n", *result);  // @read_after_wait_for_wrong_gpu
}

SCENARIO_BEFORE_CUDA(kernel_without_peer_access) {
    const Pair gpus;
    CU(cuStreamWaitEvent(gpus.second.stream, gpus.first.done, 0));
    LAUNCH("twice", gpus.second.stream, gpus.first.data, gpus.second.data, COUNT);  // @kernel_without_peer_access
    REQUIRE(cuCtxSynchronize() == CUDA_ERROR_ILLEGAL_ADDRESS);
}

SCENARIO_BEFORE_CUDA(event_of_other_gpu) {
    const Pair gpus;
    REQUIRE(cuEventRecord(gpus.first.done, gpus.second.stream) == CUDA_ERROR_INVALID_HANDLE);  // @event_of_other_gpu
}

SCENARIO(kernel_on_malloc_memory) {
    int* values = static_cast<int*>(calloc(4, sizeof(int)));
    LAUNCH("fill", nullptr, values, 42, 4);  // @kernel_on_malloc_memory
    if (cuCtxSynchronize() == CUDA_SUCCESS) printf("%d\n", values[3]);
}
