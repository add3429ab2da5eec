// Shared by the labelled programs.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

#define CHECK(call)                                      \
    do {                                                 \
        if (int rc = (call)) {                           \
            printf("line %d: error %d\n", __LINE__, rc); \
            exit(2);                                     \
        }                                                \
    } while (0)

// Keeps a kernel busy for about 20 ms.
__device__ inline void stall() {
    for (long long start = clock64(); clock64() - start < 40000000;) {
    }
}

inline bool wants_bug(int argc, char** argv) { return argc > 1 && !strcmp(argv[1], "bug"); }

inline cudaStream_t nonblocking_stream() {
    cudaStream_t stream;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

inline cudaEvent_t untimed_event() {
    cudaEvent_t event;
    CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    return event;
}

// Prints the number of wrong values and gives the exit code.
inline int verdict(long wrong) {
    printf("%ld wrong\n", wrong);
    return wrong != 0;
}
