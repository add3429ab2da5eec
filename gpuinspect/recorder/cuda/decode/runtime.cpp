// The runtime rejects some calls itself, so no driver call shows their arguments.
#include <cupti.h>

#include "call.h"
#include "copies.h"
#include "kernels.h"
#include "memory.h"

namespace gpuinspect {
namespace {

Endpoint destination(uint64_t address, cudaMemcpyKind kind, uint64_t pitch = 0) {
    const bool host = kind == cudaMemcpyHostToHost || kind == cudaMemcpyDeviceToHost;
    return {address, kind >= cudaMemcpyDefault ? Side::UNKNOWN : host ? Side::HOST : Side::DEVICE, pitch};
}

Endpoint source(uint64_t address, cudaMemcpyKind kind, uint64_t pitch = 0) {
    const bool host = kind == cudaMemcpyHostToHost || kind == cudaMemcpyHostToDevice;
    return {address, kind >= cudaMemcpyDefault ? Side::UNKNOWN : host ? Side::HOST : Side::DEVICE, pitch};
}

template <typename Parameters>
void copy(Call& call) {
    const auto& p = call.parameters<Parameters>();
    describe_copy(call.operations.add(Op::COPY), destination(word(p.dst), p.kind), source(word(p.src), p.kind),
                  p.count);
}

template <typename Parameters>
void copy_rows(Call& call) {
    const auto& p = call.parameters<Parameters>();
    describe_copy(call.operations.add(Op::COPY), destination(word(p.dst), p.kind, p.dpitch),
                  source(word(p.src), p.kind, p.spitch), p.width, p.height);
}

// If the driver was never asked for the symbol, what the program passed is not one.
uint64_t symbol(const void* passed, uint64_t offset) {
    return last_symbol_address() ? last_symbol_address() + offset : word(passed);
}

template <typename Parameters>
void copy_to_symbol(Call& call) {
    const auto& p = call.parameters<Parameters>();
    describe_copy(call.operations.add(Op::COPY), destination(symbol(p.symbol, p.offset), p.kind),
                  source(word(p.src), p.kind), p.count);
}

template <typename Parameters>
void copy_from_symbol(Call& call) {
    const auto& p = call.parameters<Parameters>();
    describe_copy(call.operations.add(Op::COPY), destination(word(p.dst), p.kind),
                  source(symbol(p.symbol, p.offset), p.kind), p.count);
}

void launch(Call& call, dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
    const Dimensions dimensions{{grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, uint32_t(shared_bytes)};
    kernels::describe_launch(call.add_to(stream, Op::LAUNCH), nullptr, call.kernel_name, dimensions, nullptr, nullptr);
}

#define RUNTIME(name, version, ...) decoders[#name].enter = WITH(name##_v##version, __VA_ARGS__)

}  // namespace

void add_runtime_decoders(Decoders& decoders) {
    RUNTIME(cudaMalloc, 3020, add_allocation(call, Origin::DEVICE, p.devPtr, p.size));
    RUNTIME(cudaMallocPitch, 3020,
            add_allocation(call, Origin::PITCHED, p.pitch ? p.devPtr : nullptr, p.width * p.height));
    RUNTIME(cudaMallocHost, 3020, add_allocation(call, Origin::PINNED, p.ptr, p.size));
    RUNTIME(cudaHostAlloc, 3020, add_allocation(call, Origin::PINNED, p.pHost, p.size));
    RUNTIME(cudaMallocManaged, 6000, add_allocation(call, Origin::MANAGED, p.devPtr, p.size));
    RUNTIME(cudaMallocAsync, 11020, add_allocation(call, Origin::STREAM_ORDERED, p.devPtr, p.size));
    RUNTIME(cudaMallocFromPoolAsync, 11020, add_allocation(call, Origin::STREAM_ORDERED, p.ptr, p.size));
    RUNTIME(cudaHostGetDevicePointer, 3020, Record& record = call.add(Op::ALIAS); record.address = word(p.pHost);
            record.source = word(p.pDevice));
    RUNTIME(cudaFree, 3020, add_free(call, Origin::DEVICE, word(p.devPtr)));
    RUNTIME(cudaFreeHost, 3020, add_free(call, Origin::PINNED, word(p.ptr)));

    decoders["cudaMemcpy"].enter = copy<cudaMemcpy_v3020_params>;
    decoders["cudaMemcpyAsync"].enter = copy<cudaMemcpyAsync_v3020_params>;
    decoders["cudaMemcpy2D"].enter = copy_rows<cudaMemcpy2D_v3020_params>;
    decoders["cudaMemcpy2DAsync"].enter = copy_rows<cudaMemcpy2DAsync_v3020_params>;
    decoders["cudaMemcpyToSymbol"].enter = copy_to_symbol<cudaMemcpyToSymbol_v3020_params>;
    decoders["cudaMemcpyToSymbolAsync"].enter = copy_to_symbol<cudaMemcpyToSymbolAsync_v3020_params>;
    decoders["cudaMemcpyFromSymbol"].enter = copy_from_symbol<cudaMemcpyFromSymbol_v3020_params>;
    decoders["cudaMemcpyFromSymbolAsync"].enter = copy_from_symbol<cudaMemcpyFromSymbolAsync_v3020_params>;
    RUNTIME(cudaMemset, 3020, describe_memset(call.operations.add(Op::MEMSET), word(p.devPtr), p.value, p.count));
    RUNTIME(cudaMemsetAsync, 3020, describe_memset(call.operations.add(Op::MEMSET), word(p.devPtr), p.value, p.count));

    RUNTIME(cudaLaunchKernel, 7000, launch(call, p.gridDim, p.blockDim, p.sharedMem, p.stream));
    RUNTIME(cudaLaunchCooperativeKernel, 9000, launch(call, p.gridDim, p.blockDim, p.sharedMem, p.stream));
    RUNTIME(cudaLaunchKernelExC, 11060,
            if (p.config)
                launch(call, p.config->gridDim, p.config->blockDim, p.config->dynamicSmemBytes, p.config->stream));
    RUNTIME(cudaSetDevice, 3020, call.add(Op::SET_DEVICE).value = p.device);
    RUNTIME(cudaInitDevice, 12000, call.add(Op::SET_DEVICE).value = p.device);
    RUNTIME(cudaGetDeviceProperties, 12000, call.add(Op::SET_DEVICE).value = p.device);
    RUNTIME(cudaSetDeviceFlags, 3020, call.add(Op::SET_DEVICE_FLAGS).value = p.flags);
}

}  // namespace gpuinspect
