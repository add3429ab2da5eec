// Correct: Thrust containers and algorithms, on the default stream and on a stream of our own.
#include <thrust/device_vector.h>
#include <thrust/execution_policy.h>
#include <thrust/host_vector.h>
#include <thrust/reduce.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>

#include "common.h"

int main() {
    const int n = 1 << 18;
    thrust::host_vector<int> host(n);
    for (int i = 0; i < n; i++) host[i] = (i * 4099) % n;  // a permutation
    thrust::device_vector<int> keys = host;
    thrust::sort(keys.begin(), keys.end());
    host = keys;
    long wrong = keys[17] != 17;
    for (int i = 0; i < n; i++) wrong += host[i] != i;

    keys.resize(2 * n);
    CHECK(cudaDeviceSynchronize());
    cudaStream_t stream = nonblocking_stream();
    thrust::sequence(thrust::cuda::par_nosync.on(stream), keys.begin(), keys.end());
    long long sum = thrust::reduce(thrust::cuda::par.on(stream), keys.begin(), keys.end(), 0LL);
    wrong += sum != n * (2LL * n - 1);
    CHECK(cudaStreamDestroy(stream));
    return verdict(wrong);
}
