// The least idea of order that the guard needs: when may a claim be lifted? Erring early only hides a race; the
// analysis, which has the full rules, judges whatever is caught.
#pragma once

#include <utility>
#include <vector>

#include "core/records.h"
#include "region.h"

namespace gpuinspect::in_flight {

// For each stream that has any, the latest claim that some point in the program follows.
using VectorClock = std::vector<std::pair<uint32_t, uint64_t>>;

// Whether a copy or memset returns only once its stream has run dry.
bool blocks(const Record& call);
// What a wait that begins now covers when it returns.
VectorClock awaited_by(const Record& call);
void complete(const VectorClock& clock);

// Takes note of a successful operation, and raises its claims.
void apply(const Record& operation, std::vector<guard::Claim>& claims);

}  // namespace gpuinspect::in_flight
