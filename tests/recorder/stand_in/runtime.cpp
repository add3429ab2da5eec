// A stand-in for the one call of libcudart that differs between CUDA 12 and 13. MAJOR says which it is.
#include "tracing.h"

cudaError_t cudaDeviceSynchronize() {
    cudaError_t result = cudaSuccess;
    CUpti_CallbackData data{};
    data.functionReturnValue = &result;
    cuCtxGetCurrent(&data.context);
    auto announce = [&](CUpti_ApiCallbackSite site) {
        data.callbackSite = site;
        if (stand_in_tracer.callback)
            stand_in_tracer.callback(CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_cudaDeviceSynchronize_v3020,
                                     &data);
    };
    announce(CUPTI_API_ENTER);
    result = cudaError_t(MAJOR >= 13 ? cuCtxSynchronize_v2(data.context) : cuCtxSynchronize());
    announce(CUPTI_API_EXIT);
    return result;
}
