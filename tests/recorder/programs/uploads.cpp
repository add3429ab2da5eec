#include <initializer_list>

#include "scenario.h"

constexpr size_t SIZE = 1 << 20;

// Twenty uploads of one buffer. From the tenth on, one byte between the sampled pieces differs.
void upload(char* host, bool is_in_flight) {
    const CUdeviceptr device = on_device(SIZE);
    memset(host, 1, SIZE);
    const CUstream stream = new_stream();
    for (int step = 0; step < 20; step++) {
        host[5000] = step >= 10;
        if (is_in_flight) COPY_ASYNC(host, device, SIZE, stream);
        COPY_ASYNC(device, host, SIZE, stream);
        SYNC();
    }
}

SCENARIO(pageable) { upload(plain_pages(SIZE), false); }
SCENARIO(page_locked) { upload(pinned<char>(SIZE), false); }
SCENARIO(in_flight) { upload(pinned<char>(SIZE), true); }

// The same bytes, which differ from place to place, from each kind of memory. Then a part of the pinned buffer.
SCENARIO(each_kind) {
    const CUdeviceptr device = on_device(SIZE);
    char* const locked = pinned<char>(SIZE);
    for (char* host : {plain_pages(SIZE), locked}) {
        for (size_t i = 0; i < SIZE; i++) host[i] = i % 251;
        COPY_ASYNC(device, host, SIZE, nullptr);
        SYNC();
    }
    COPY_ASYNC(device, locked + 1, SIZE - 1, nullptr);
    SYNC();
}
