// Graphs of `NODES` kernels in a chain.
#include "scenario.h"

struct Fill {
    CUdeviceptr target;
    int value, count = 1;
    void* arguments[3] = {&target, &value, &count};
    CUDA_KERNEL_NODE_PARAMS parameters{kernel("fill"), 1, 1, 1, 32, 1, 1, 0, arguments};
};

static CUgraphNode last_node;

static CUgraphExec chain(CUdeviceptr scratch, CUdeviceptr result) {
    CUgraph graph;
    CUgraphExec executable;
    CU(cuGraphCreate(&graph, 0));
    for (int left = atoi(program_arguments[2]); left--;) {
        const Fill fill{left ? scratch : result, 42};
        CU(cuGraphAddKernelNode(&last_node, graph, nullptr, 0, &fill.parameters));
    }
    CU(cuGraphInstantiate(&executable, graph, 0));
    return executable;
}

// Fifty replays, of which the last is read too early.
SCENARIO(early_read) {
    volatile int* answer = mapped(4);
    const CUgraphExec executable = chain(on_device(4), CUdeviceptr(answer));
    for (int replay = 1; replay <= 50; replay++) {
        CU(cuGraphLaunch(executable, nullptr));
        if (replay < 50) SYNC();
        if (replay == 49) *answer = 0;
    }
    printf("%d\n", *answer);  // @early_read
    SYNC();
    CU(cuGraphExecDestroy(executable));
}

// The graph uses device memory alone, until its last node is changed.
SCENARIO(changed_node) {
    volatile int* answer = mapped(4);
    const CUdeviceptr scratch = on_device(4);
    const CUgraphExec executable = chain(scratch, scratch);
    for (int replay = 0; replay < 3; replay++) CU(cuGraphLaunch(executable, nullptr));
    const Fill fill{CUdeviceptr(answer), 42};
    CU(cuGraphExecKernelNodeSetParams(executable, last_node, &fill.parameters));
    CU(cuGraphLaunch(executable, nullptr));
    printf("%d\n", *answer);  // @changed_read
    SYNC();
}
