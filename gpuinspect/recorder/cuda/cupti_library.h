// CUPTI, loaded at run time: the version has to suit the driver and whatever the program brings along.
#pragma once

#include <cupti.h>

namespace gpuinspect {

#define CUPTI_FUNCTIONS(X)            \
    X(cuptiSubscribe)                 \
    X(cuptiEnableCallback)            \
    X(cuptiGetCallbackName)           \
    X(cuptiGetDeviceId)               \
    X(cuptiGetVersion)                \
    X(cuptiGetTimestamp)              \
    X(cuptiActivityDisable)           \
    X(cuptiActivityEnable)            \
    X(cuptiActivityRegisterCallbacks) \
    X(cuptiActivityFlushAll)          \
    X(cuptiActivityGetNextRecord)     \
    X(cuptiActivityGetNumDroppedRecords)

struct Cupti {
#define DECLARE(name) decltype(&::name) name;
    CUPTI_FUNCTIONS(DECLARE)
#undef DECLARE
    CUpti_SubscriberHandle subscriber;
};

// Null, with the reason written as a gap, if no copy of CUPTI takes the subscription.
const Cupti* subscribe_to_cupti(CUpti_CallbackFunc callback);

}  // namespace gpuinspect
