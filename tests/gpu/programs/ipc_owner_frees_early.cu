// A parent sends an IPC handle to its child, and frees the buffer without waiting for the child to finish with it.
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common.h"

const int BYTES = 4 << 20;

void meet(int socket) {
    char token = 0;
    if (write(socket, &token, 1) != 1 || read(socket, &token, 1) != 1) exit(2);
}

int consume(int socket) {
    cudaIpcMemHandle_t handle;
    char *shared, first = 0;
    if (read(socket, &handle, sizeof handle) != sizeof handle) return 2;
    CHECK(cudaIpcOpenMemHandle((void**)&shared, handle, cudaIpcMemLazyEnablePeerAccess));
    meet(socket);
    meet(socket);
    CHECK(cudaMemcpy(&first, shared, 1, cudaMemcpyDeviceToHost));  // EXPECT: ipc-exporter-gone
    CHECK(cudaIpcCloseMemHandle(shared));
    return first != 7;
}

int main(int argc, char** argv) {
    const bool bug = wants_bug(argc, argv);
    int sockets[2], status;
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
    if (!fork()) return consume(sockets[1]);

    char* owned;
    cudaIpcMemHandle_t handle;
    CHECK(cudaMalloc(&owned, BYTES));
    CHECK(cudaMemset(owned, 7, BYTES));
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaIpcGetMemHandle(&handle, owned));
    if (write(sockets[0], &handle, sizeof handle) != sizeof handle) return 2;
    meet(sockets[0]);
    if (bug) CHECK(cudaFree(owned));
    meet(sockets[0]);
    wait(&status);
    if (!bug) CHECK(cudaFree(owned));
    return status != 0;
}
