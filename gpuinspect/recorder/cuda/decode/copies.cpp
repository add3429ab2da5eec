#include "copies.h"

#include <cupti.h>

#include <cstring>

#include "core/readable.h"
#include "cuda/driver.h"
#include "guard/guard.h"

namespace gpuinspect {
namespace {

template <typename Pointer>
Endpoint host(Pointer address) {
    return {word(address), Side::HOST};
}
Endpoint device(CUdeviceptr address) { return {address, Side::DEVICE}; }
Endpoint unified(CUdeviceptr address) { return {address, Side::UNKNOWN}; }
Endpoint array(CUarray handle) { return {word(handle), Side::ARRAY}; }

Endpoint rows(CUmemorytype type, const void* on_host, CUdeviceptr on_device, CUarray handle, uint64_t offset,
              uint64_t pitch, uint64_t slice) {
    if (type == CU_MEMORYTYPE_ARRAY) return array(handle);
    if (type == CU_MEMORYTYPE_HOST) return {word(on_host) + offset, Side::HOST, pitch, slice};
    return {on_device + offset, type == CU_MEMORYTYPE_DEVICE ? Side::DEVICE : Side::UNKNOWN, pitch, slice};
}

void describe_2d(Operation& operation, const CUDA_MEMCPY2D* c) {
    if (!c) return;
    describe_copy(operation,
                  rows(c->dstMemoryType, c->dstHost, c->dstDevice, c->dstArray, c->dstY * c->dstPitch + c->dstXInBytes,
                       c->dstPitch, 0),
                  rows(c->srcMemoryType, c->srcHost, c->srcDevice, c->srcArray, c->srcY * c->srcPitch + c->srcXInBytes,
                       c->srcPitch, 0),
                  c->WidthInBytes, c->Height);
}

template <typename Copy>
void describe_3d(Operation& operation, const Copy* c) {
    if (!c) return;
    const uint64_t to_slice = c->dstHeight * c->dstPitch, from_slice = c->srcHeight * c->srcPitch;
    describe_copy(operation,
                  rows(c->dstMemoryType, c->dstHost, c->dstDevice, c->dstArray,
                       c->dstZ * to_slice + c->dstY * c->dstPitch + c->dstXInBytes, c->dstPitch, to_slice),
                  rows(c->srcMemoryType, c->srcHost, c->srcDevice, c->srcArray,
                       c->srcZ * from_slice + c->srcY * c->srcPitch + c->srcXInBytes, c->srcPitch, from_slice),
                  c->WidthInBytes, c->Height, c->Depth);
}

uint16_t batch_flags(CUmemcpySrcAccessOrder order) {
    return ASYNC | (order == CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL ? SOURCE_READ : 0);
}

template <typename Parameters>
void decode_batch(Call& call) {
    const auto& p = call.parameters<Parameters>();
    if (!p.dsts || !p.srcs || !p.sizes || !p.attrs || !p.attrsIdxs || !p.numAttrs) return;
    for (size_t i = 0, group = 0; i < p.count; i++) {
        while (group + 1 < p.numAttrs && p.attrsIdxs[group + 1] <= i) group++;
        describe_copy(call.add_to(p.hStream, Op::COPY, batch_flags(p.attrs[group].srcAccessOrder)), unified(p.dsts[i]),
                      unified(p.srcs[i]), p.sizes[i]);
    }
}

void add_batch_member(Call& call, const CUDA_MEMCPY3D_BATCH_OP& copy, CUstream stream) {
    // Extents count array elements when either side is an array, and bytes otherwise.
    uint64_t element = 1;
    for (const CUmemcpy3DOperand* side : {&copy.src, &copy.dst})
        if (CUDA_ARRAY3D_DESCRIPTOR shape;
            side->type == CU_MEMCPY_OPERAND_TYPE_ARRAY && QUERY(cuArray3DGetDescriptor, &shape, side->op.array.array))
            element = array_element_bytes(shape);
    auto endpoint = [&](const CUmemcpy3DOperand& side) -> Endpoint {
        if (side.type == CU_MEMCPY_OPERAND_TYPE_ARRAY) return array(side.op.array.array);
        const uint64_t pitch = element * (side.op.ptr.rowLength ? side.op.ptr.rowLength : copy.extent.width);
        const uint64_t height = side.op.ptr.layerHeight ? side.op.ptr.layerHeight : copy.extent.height;
        return {side.op.ptr.ptr, Side::UNKNOWN, pitch, pitch * height};
    };
    describe_copy(call.add_to(stream, Op::COPY, batch_flags(copy.srcAccessOrder)), endpoint(copy.dst),
                  endpoint(copy.src), element * copy.extent.width, copy.extent.height, copy.extent.depth);
}

template <typename Parameters>
void decode_3d_batch(Call& call) {
    const auto& p = call.parameters<Parameters>();
    for (size_t i = 0; p.opList && i < p.numOps; i++) add_batch_member(call, p.opList[i], p.hStream);
}

// Newer than the headers that the recorder is built with.
struct CopyWithAttributes_params {
    CUdeviceptr dst, src;
    size_t size;
    CUmemcpyAttributes* attr;
    CUstream hStream;
};
struct Copy3DWithAttributes_params {
    CUDA_MEMCPY3D_BATCH_OP* op;
    unsigned long long flags;
    CUstream hStream;
};

#define BLOCKING(op) call.add_to(nullptr, op)
#define QUEUED(op) call.add_to(p.hStream, op, ASYNC)
#define COPY(name, ...) DECODE(name, describe_copy(BLOCKING(Op::COPY), __VA_ARGS__, p.ByteCount))
#define COPIES(name, async_name, ...) \
    COPY(name, __VA_ARGS__);          \
    DECODE(async_name, describe_copy(QUEUED(Op::COPY), __VA_ARGS__, p.ByteCount))
#define SHAPED_COPIES(name, async_name, describe)        \
    DECODE(name, describe(BLOCKING(Op::COPY), p.pCopy)); \
    DECODE(async_name, describe(QUEUED(Op::COPY), p.pCopy))
#define MEMSETS(name, value, ...)                                                                \
    DECODE(name##_v2, describe_memset(BLOCKING(Op::MEMSET), p.dstDevice, p.value, __VA_ARGS__)); \
    DECODE(name##Async, describe_memset(QUEUED(Op::MEMSET), p.dstDevice, p.value, __VA_ARGS__))

}  // namespace

Side driver_side(uint64_t address) {
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED};
    unsigned type = 0, managed = 0;
    void* results[] = {&type, &managed};
    if (!QUERY(cuPointerGetAttributes, 2u, attributes, results, CUdeviceptr(address))) return Side::UNKNOWN;
    if (managed) return Side::MANAGED;
    return type == CU_MEMORYTYPE_DEVICE ? Side::DEVICE : type == CU_MEMORYTYPE_HOST ? Side::PINNED : Side::HOST;
}

Side examined_side(uint64_t address) {
    const Side side = driver_side(address);
    if (side != Side::HOST && side != Side::UNKNOWN) return side;
    char byte;
    if (read_if_mapped(address, &byte, 1)) return Side::HOST;
    return side == Side::HOST ? Side::UNMAPPED : Side::UNKNOWN;
}

uint64_t array_element_bytes(const CUDA_ARRAY3D_DESCRIPTOR& shape) {
    switch (shape.Format) {
        case CU_AD_FORMAT_UNSIGNED_INT32:
        case CU_AD_FORMAT_SIGNED_INT32:
        case CU_AD_FORMAT_FLOAT:
            return 4 * shape.NumChannels;
        case CU_AD_FORMAT_UNSIGNED_INT16:
        case CU_AD_FORMAT_SIGNED_INT16:
        case CU_AD_FORMAT_HALF:
            return 2 * shape.NumChannels;
        default:
            return shape.NumChannels;
    }
}

void describe_copy(Operation& operation, Endpoint destination, Endpoint source, uint64_t width, uint64_t height,
                   uint64_t depth) {
    auto actual = [](const Endpoint& end) {
        return end.declared == Side::ARRAY ? Side::ARRAY : driver_side(end.address);
    };
    Record& record = operation.record;
    record.address = destination.address;
    record.source = source.address;
    record.size = width * height * depth;
    record.value = Sides{destination.declared, source.declared, actual(destination), actual(source)}.pack();
    if (height > 1 || depth > 1)
        operation.append(Shape{width, height, depth, destination.pitch, destination.slice, source.pitch, source.slice});
}

void describe_copy(Operation& operation, const CUDA_MEMCPY3D& copy) { describe_3d(operation, &copy); }

void describe_memset(Operation& operation, uint64_t address, uint64_t value, uint64_t width, uint64_t height,
                     uint64_t pitch) {
    operation.record.address = address;
    operation.record.size = width * height;
    operation.record.handle = value;
    operation.record.value = Sides{Side::DEVICE, Side::UNKNOWN, driver_side(address), Side::UNKNOWN}.pack();
    if (height > 1) operation.append(Shape{width, height, 1, pitch, 0, 0, 0});
}

void claim_copied_bytes(Operation& operation) {
    const Record& record = operation.record;
    if (!record.size) return;
    Shape shape{record.size, 1, 1, 0, 0, 0, 0};
    if (!operation.payload.empty()) memcpy(&shape, operation.payload.data(), sizeof shape);
    guard::prepare_claim(
        {record.address, shape.width, shape.height, shape.depth, shape.destination_pitch, shape.destination_slice},
        true, false, operation.claims);
    if (record.op == Op::COPY && !(record.flags & SOURCE_READ))
        guard::prepare_claim(
            {record.source, shape.width, shape.height, shape.depth, shape.source_pitch, shape.source_slice}, false,
            false, operation.claims);
}

void add_copy_decoders(Decoders& decoders) {
    COPIES(cuMemcpy, cuMemcpyAsync, unified(p.dst), unified(p.src));
    COPIES(cuMemcpyPeer, cuMemcpyPeerAsync, device(p.dstDevice), device(p.srcDevice));
    COPIES(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, device(p.dstDevice), host(p.srcHost));
    COPIES(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, host(p.dstHost), device(p.srcDevice));
    COPIES(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, device(p.dstDevice), device(p.srcDevice));
    COPIES(cuMemcpyHtoA_v2, cuMemcpyHtoAAsync_v2, array(p.dstArray), host(p.srcHost));
    COPIES(cuMemcpyAtoH_v2, cuMemcpyAtoHAsync_v2, host(p.dstHost), array(p.srcArray));
    COPY(cuMemcpyDtoA_v2, array(p.dstArray), device(p.srcDevice));
    COPY(cuMemcpyAtoD_v2, device(p.dstDevice), array(p.srcArray));
    COPY(cuMemcpyAtoA_v2, array(p.dstArray), array(p.srcArray));
    SHAPED_COPIES(cuMemcpy2D_v2, cuMemcpy2DAsync_v2, describe_2d);
    SHAPED_COPIES(cuMemcpy3D_v2, cuMemcpy3DAsync_v2, describe_3d);
    SHAPED_COPIES(cuMemcpy3DPeer, cuMemcpy3DPeerAsync, describe_3d);
    for (const char* name : {"cuMemcpyPeer", "cuMemcpy3DPeer"})
        decoders[name].succeeded = [](Call& call) { call.first().flags |= WHOLE_CONTEXT; };
    DECODE(cuMemcpy2DUnaligned_v2, describe_2d(BLOCKING(Op::COPY), p.pCopy));

    decoders["cuMemcpyBatchAsync"].enter = decode_batch<cuMemcpyBatchAsync_params>;
    decoders["cuMemcpyBatchAsync_v2"].enter = decode_batch<cuMemcpyBatchAsync_v2_params>;
    decoders["cuMemcpy3DBatchAsync"].enter = decode_3d_batch<cuMemcpy3DBatchAsync_params>;
    decoders["cuMemcpy3DBatchAsync_v2"].enter = decode_3d_batch<cuMemcpy3DBatchAsync_v2_params>;
    decoders["cuMemcpyWithAttributesAsync"].enter =
        WITH(CopyWithAttributes, const uint16_t flags = p.attr ? batch_flags(p.attr->srcAccessOrder) : uint16_t(ASYNC);
             describe_copy(call.add_to(p.hStream, Op::COPY, flags), unified(p.dst), unified(p.src), p.size));
    decoders["cuMemcpy3DWithAttributesAsync"].enter =
        WITH(Copy3DWithAttributes, if (p.op) add_batch_member(call, *p.op, p.hStream));

    MEMSETS(cuMemsetD8, uc, p.N);
    MEMSETS(cuMemsetD16, us, 2 * p.N);
    MEMSETS(cuMemsetD32, ui, 4 * p.N);
    MEMSETS(cuMemsetD2D8, uc, p.Width, p.Height, p.dstPitch);
    MEMSETS(cuMemsetD2D16, us, 2 * p.Width, p.Height, p.dstPitch);
    MEMSETS(cuMemsetD2D32, ui, 4 * p.Width, p.Height, p.dstPitch);
}

}  // namespace gpuinspect
