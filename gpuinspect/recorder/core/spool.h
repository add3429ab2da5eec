// A ring of records in a shared file. A record's place in the ring is its process-wide sequence number.
// Writing takes no lock and allocates nothing, so signal handlers may write too.
#pragma once

#include <cstddef>

#include "records.h"

namespace gpuinspect::spool {

bool open();
// A forked child gets a spool of its own when it first has something to say.
void detach_after_fork();
bool is_open();

// False if the ring was full. The loss is counted, and the program never waits.
bool write(const Record& record, const void* payload = nullptr, size_t payload_size = 0);
uint64_t lost();
bool write_text(const Record& record, const char* text);
// Tells the user, in words, what is not being observed. FATAL: nothing is, from here on.
void write_gap(const char* text, uint16_t flags = 0);

// For a background thread: takes the page faults that writers would take next, if they keep their pace.
void touch_ahead();

uint64_t now();

}  // namespace gpuinspect::spool
