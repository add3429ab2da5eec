// Remembers the streams, events and graphs that were destroyed. A call that is given one may crash inside the runtime,
// before any driver call, so that is put on record as the call begins.
#pragma once

#include <ucontext.h>

#include "decode/call.h"

namespace gpuinspect::handles {

std::vector<HandleParameter> parameters_of(const std::string& call);

bool has_destroyed(const Call& call);
// The same, and puts it on record. `common` has what all the call's records share.
bool check(const Call& call, const Record& common);
// The runtime looks into a stream before it tells tools of the call, and may crash there. This puts on record a
// destroyed stream that the crashing code has at hand. Safe in signal handlers.
void check_crash(const ucontext_t* context, const Record& crash);
// As a destruction begins, since another thread may be given the address before it returns.
void destroying(const Record& record);
void exists(const Record& record);  // it was created, or its destruction failed

void add_decoders(Decoders& decoders);
void add_creation(Call& call, HandleKind kind, const void* handle, uint64_t number = 0);
void add_destruction(Call& call, HandleKind kind, const void* handle);

}  // namespace gpuinspect::handles
