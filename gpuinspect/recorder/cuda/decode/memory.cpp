#include "memory.h"

#include <cupti.h>

#include <algorithm>
#include <mutex>

#include "copies.h"
#include "core/spool.h"
#include "cuda/contexts.h"
#include "cuda/driver.h"
#include "deep/deep.h"
#include "guard/guard.h"
#include "guard/host_frees.h"

namespace gpuinspect {
namespace {

// Small allocations share pages unless each asks for whole ones.
void pad_to_pages(size_t& size) {
    if (guard::is_active() && size < SIZE_MAX - guard::PAGE) size = guard::page_ceiling(size);
}

// ... which the program must not notice.
void hide_padding(CUdeviceptr address, size_t* size) {
    if (const uint64_t requested = guard::requested_size(address); requested && size)
        if (*size == guard::page_ceiling(requested)) *size = requested;
}

void allocated_on_host(Call& call, uint64_t address, guard::Memory memory) {
    Record& record = call.first();
    record.address = address;
    const bool padded = guard::is_active() && Origin(record.value) != Origin::REGISTERED;
    if (address && record.size)
        guard::add_allocation(address, record.size, padded ? guard::page_ceiling(record.size) : record.size, memory,
                              record.context);
}

void add_pinned(Call& call, void** out, size_t& size, unsigned flags) {
    add_allocation(call, Origin::PINNED, out, size).flags |= flags & CU_MEMHOSTALLOC_DEVICEMAP ? MAPPED : 0;
    pad_to_pages(size);
}

void registered(Call& call, void* address, unsigned flags) {
    const bool special = flags & (CU_MEMHOSTREGISTER_IOMEMORY | CU_MEMHOSTREGISTER_READ_ONLY);
    allocated_on_host(call, word(address), special ? guard::Memory::UNGUARDED : guard::Memory::REGISTERED);
    host_frees::watch_registered(word(address), call.first().size);
}

void add_stream_ordered(Call& call, CUdeviceptr* out, size_t size, CUstream stream) {
    Record& record = add_allocation(call, Origin::STREAM_ORDERED, out, size);
    record.flags |= ASYNC;
    record.stream = call.stream_id(stream);
}

// A pool may hold device, pinned or managed memory. Its blocks are not padded, since it counts and limits its bytes.
void allocated_from_pool(Call& call, CUdeviceptr address) {
    Record& record = call.first();
    record.address = address;
    const Side side = record.flags & VOID || !record.size ? Side::UNKNOWN : driver_side(address);
    if (side != Side::PINNED && side != Side::MANAGED) return;
    record.flags |= side == Side::PINNED ? ON_HOST : MAPPED;
    guard::add_pool_block(
        address, record.size,
        side == Side::PINNED ? guard::Memory::PINNED : managed_memory(contexts::shares_managed_memory()));
}

void add_array(Call& call, const void* out, const CUDA_ARRAY3D_DESCRIPTOR& shape, unsigned levels = 1) {
    uint64_t elements = 0;
    const bool layered = shape.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    for (unsigned level = 0; level < std::clamp(levels, 1u, 32u); level++) {
        auto shrunk = [level](size_t side) { return std::max<size_t>(side >> level, 1); };
        elements += shrunk(shape.Width) * shrunk(shape.Height) * (layered ? shape.Depth : shrunk(shape.Depth));
    }
    add_allocation(call, Origin::ARRAY, out, elements * array_element_bytes(shape));
}

void imported(Call& call, CUdeviceptr address) {
    Record& record = call.operations.empty() ? add_allocation(call, Origin::IMPORTED, nullptr, 0) : call.first();
    QUERY(cuPointerGetAttribute, &record.size, CU_POINTER_ATTRIBUTE_RANGE_SIZE, address);
    record.address = address;
}

void add_allocators(Decoders& decoders) {
    DECODE(cuMemAlloc_v2, add_allocation(call, Origin::DEVICE, p.dptr, p.bytesize));
    ON_SUCCESS(cuMemAlloc_v2, call.first().address = *p.dptr);
    DECODE(cuMemAllocPitch_v2, add_allocation(call, Origin::PITCHED, p.dptr, p.WidthInBytes * p.Height));
    ON_SUCCESS(cuMemAllocPitch_v2, call.first().address = *p.dptr; call.first().size = *p.pPitch * p.Height;
               call.first().handle = *p.pPitch);
    DECODE(cuMemAllocHost_v2, add_pinned(call, p.pp, p.bytesize, 0));
    ON_SUCCESS(cuMemAllocHost_v2, allocated_on_host(call, word(*p.pp), guard::Memory::PINNED));
    DECODE(cuMemHostAlloc, add_pinned(call, p.pp, p.bytesize, p.Flags));
    ON_SUCCESS(cuMemHostAlloc, allocated_on_host(call, word(*p.pp), guard::Memory::PINNED));
    DECODE(cuMemHostRegister_v2, Record& record = add_allocation(call, Origin::REGISTERED, nullptr, p.bytesize);
           record.address = word(p.p); record.flags |= p.Flags & CU_MEMHOSTREGISTER_DEVICEMAP ? MAPPED : 0);
    ON_SUCCESS(cuMemHostRegister_v2, registered(call, p.p, p.Flags));
    DECODE(cuMemAllocManaged, add_allocation(call, Origin::MANAGED, p.dptr, p.bytesize); pad_to_pages(p.bytesize));
    ON_SUCCESS(cuMemAllocManaged, allocated_on_host(call, *p.dptr, managed_memory(contexts::shares_managed_memory())));
    DECODE(cuMemAllocAsync, add_stream_ordered(call, p.dptr, p.bytesize, p.hStream));
    ON_SUCCESS(cuMemAllocAsync, allocated_from_pool(call, *p.dptr));
    DECODE(cuMemAllocFromPoolAsync, add_stream_ordered(call, p.dptr, p.bytesize, p.hStream));
    ON_SUCCESS(cuMemAllocFromPoolAsync, allocated_from_pool(call, *p.dptr));
    DECODE(cuArrayCreate_v2,
           if (const auto* shape = p.pAllocateArray)
               add_array(call, p.pHandle, {shape->Width, shape->Height, 0, shape->Format, shape->NumChannels, 0}));
    ON_SUCCESS(cuArrayCreate_v2, call.first().address = word(*p.pHandle));
    DECODE(cuArray3DCreate_v2, if (p.pAllocateArray) add_array(call, p.pHandle, *p.pAllocateArray));
    ON_SUCCESS(cuArray3DCreate_v2, call.first().address = word(*p.pHandle));
    DECODE(cuMipmappedArrayCreate,
           if (p.pMipmappedArrayDesc) add_array(call, p.pHandle, *p.pMipmappedArrayDesc, p.numMipmapLevels));
    ON_SUCCESS(cuMipmappedArrayCreate, call.first().address = word(*p.pHandle));
}

void add_frees(Decoders& decoders) {
    DECODE(cuMemFree_v2, add_free(call, Origin::DEVICE, p.dptr); guard::remove_allocation(p.dptr));
    DECODE(cuMemFreeHost, add_free(call, Origin::PINNED, word(p.p)); guard::remove_allocation(word(p.p)));
    DECODE(cuMemHostUnregister, add_free(call, Origin::REGISTERED, word(p.p)); guard::remove_allocation(word(p.p));
           host_frees::forget_registered(word(p.p)));
    DECODE(cuMemFreeAsync, Record& record = add_free(call, Origin::STREAM_ORDERED, p.dptr); record.flags |= ASYNC;
           record.stream = call.stream_id(p.hStream); guard::remove_allocation(p.dptr));
    DECODE(cuArrayDestroy, add_free(call, Origin::ARRAY, word(p.hArray)));
    DECODE(cuMipmappedArrayDestroy, add_free(call, Origin::ARRAY, word(p.hMipmappedArray)));
    DECODE(cuIpcCloseMemHandle, add_free(call, Origin::IMPORTED, p.dptr));
}

void add_other_addresses(Decoders& decoders) {
    DECODE(cuIpcOpenMemHandle_v2, add_allocation(call, Origin::IMPORTED, p.pdptr, 0).handle = ipc_key(p.handle));
    ON_SUCCESS(cuIpcOpenMemHandle_v2, imported(call, *p.pdptr));
    ON_SUCCESS(cuMemPoolImportPointer, imported(call, *p.ptr_out));
    ON_SUCCESS(cuExternalMemoryGetMappedBuffer, imported(call, *p.devPtr));
    ON_SUCCESS(cuGraphicsResourceGetMappedPointer_v2, if (p.pDevPtr) imported(call, *p.pDevPtr));
    ON_SUCCESS(cuIpcGetMemHandle, Record& record = call.add(Op::EXPORT); record.address = p.dptr;
               record.handle = ipc_key(*p.pHandle));
    // What a tensor copy writes is as invisible to a deep run as another process's writes are.
    ON_SUCCESS(cuTensorMapEncodeTiled, if (deep::hooks) call.add(Op::EXPORT).address = word(p.globalAddress));
    ON_SUCCESS(cuTensorMapEncodeIm2col, if (deep::hooks) call.add(Op::EXPORT).address = word(p.globalAddress));
    ON_SUCCESS(cuTensorMapEncodeIm2colWide, if (deep::hooks) call.add(Op::EXPORT).address = word(p.globalAddress));
    ON_SUCCESS(cuTensorMapReplaceAddress, if (deep::hooks) call.add(Op::EXPORT).address = word(p.globalAddress));
    ON_SUCCESS(cuMemPoolExportPointer, call.add(Op::EXPORT).address = p.ptr);
    ON_SUCCESS(cuMemGetHandleForAddressRange, call.add(Op::EXPORT).address = p.dptr);
    ON_SUCCESS(cuPointerSetAttribute,
               if (*static_cast<const char*>(p.value)) call.add(Op::SYNC_MEMOPS).address = p.ptr);
    DECODE(cuMemHostGetDevicePointer_v2, Record& record = call.add(Op::ALIAS); record.address = word(p.p);
           record.source = word(p.pdptr));
    ON_SUCCESS(cuMemHostGetDevicePointer_v2, call.first().handle = *p.pdptr; guard::add_alias(word(p.p), *p.pdptr));

    ON_SUCCESS(cuMemGetAddressRange_v2, hide_padding(p.dptr, p.psize));
    ON_SUCCESS(cuPointerGetAttribute,
               if (p.attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE) hide_padding(p.ptr, static_cast<size_t*>(p.data)));
    ON_SUCCESS(cuPointerGetAttributes,
               for (unsigned i = 0; i < p.numAttributes; i++) if (p.attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_SIZE)
                   hide_padding(p.ptr, static_cast<size_t*>(p.data[i])));
    // The driver insists on the whole allocation's size, or on 0, which means the same.
    DECODE(cuStreamAttachMemAsync, if (p.length == guard::requested_size(p.dptr)) p.length = 0);
}

}  // namespace

Record& add_allocation(Call& call, Origin origin, const void* out_parameter, uint64_t size) {
    Record& record = call.add(Op::ALLOCATE);
    record.value = uint64_t(origin);
    record.source = word(out_parameter);
    record.size = size;
    return record;
}

Record& add_free(Call& call, Origin origin, uint64_t address) {
    Record& record = call.add(Op::FREE);
    record.value = uint64_t(origin);
    record.address = address;
    return record;
}

guard::Memory managed_memory(bool is_shared_with_kernels) {
    if (is_shared_with_kernels) return guard::Memory::MANAGED;
    static std::once_flag written;
    std::call_once(written, spool::write_gap,
                   "host accesses to managed memory were not watched: this GPU or system does not let the host "
                   "use it while kernels run",
                   0);
    return guard::Memory::UNGUARDED;
}

void add_memory_decoders(Decoders& decoders) {
    add_allocators(decoders);
    add_frees(decoders);
    add_other_addresses(decoders);
    for (const std::string name : {"cuMemHostRegister", "cuIpcOpenMemHandle"})  // their first versions are alike
        decoders[name] = Decoder(decoders[name + "_v2"]);
}

}  // namespace gpuinspect
