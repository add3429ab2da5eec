// A wrapper is passed by value, so its copy's destructor destroys the event that the caller goes on to use.
#include "common.h"

struct Marker {
    cudaEvent_t event = untimed_event();
    ~Marker() { cudaEventDestroy(event); }
};

void mark_by_value(Marker marker) { CHECK(cudaEventRecord(marker.event)); }
void mark_by_reference(const Marker& marker) { CHECK(cudaEventRecord(marker.event)); }

int main(int argc, char** argv) {
    Marker marker;
    if (wants_bug(argc, argv))
        mark_by_value(marker);
    else
        mark_by_reference(marker);
    const int status = cudaEventSynchronize(marker.event);  // EXPECT: destroyed-handle
    if (wants_bug(argc, argv)) _Exit(1);
    return status;
}
