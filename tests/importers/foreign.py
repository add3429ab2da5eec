"""The files that PyTorch wrote (see make_fixtures.py), and a made-up database in Nsight Systems' documented layout."""

import contextlib
import gzip
import json
import pickle
import sqlite3
from pathlib import Path

from gpuinspect.opening import open_trace

FIXTURES = Path(__file__).parent / "fixtures"
PID, WORKER = 4242, 4243
PROCESS = 1 << 48 | PID << 24
_WHERE = "start, end, deviceId, contextId, streamId, correlationId, globalPid"
_MADE_UP_EXPORT = f"""
PRAGMA page_size = 512;
CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT);
INSERT INTO StringIds VALUES (1, 'scale(float *)'), (2, 'scale'), (3, 'cudaMalloc_v3020'),
    (4, 'cudaMemcpyAsync_v3020'), (5, 'cudaLaunchKernel_v7000'), (6, 'cudaFree_v3020'), (7, 'cudaMalloc'),
    (8, 'main'), (9, '/home/app'), (10, '/usr/lib/libcudart.so.13'), (11, 'loader'), (12, 'inner');
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, nameId, returnValue, callchainId);
INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES
    (9000, 9100, {PROCESS | PID}, 5, 6, 0, NULL), (1010, 1090, {PROCESS | PID}, 1, 3, 0, NULL),
    (1000, 1100, {PROCESS | PID}, 1, 7, 0, 1), (2000, 2100, {PROCESS | WORKER}, 2, 4, 0, NULL),
    (3000, 3100, {PROCESS | PID}, 3, 5, 0, NULL), (5000, 5100, {PROCESS | PID}, 4, 4, 0, NULL);
CREATE TABLE CUDA_CALLCHAINS (id, symbol, module, unresolved, originalIP, stackDepth);
INSERT INTO CUDA_CALLCHAINS VALUES (1, 8, 9, NULL, 4096, 1), (1, 7, 10, NULL, 8192, 0);
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL ({_WHERE}, demangledName, shortName);
INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (3200, 4000, 1, 1, 7, 3, {PROCESS}, 1, 2);
CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY ({_WHERE}, bytes, copyKind, srcKind, dstKind);
INSERT INTO CUPTI_ACTIVITY_KIND_MEMCPY VALUES
    (5200, 5300, 1, 1, 7, 4, {PROCESS}, 16, 2, 2, 0), (2200, 2900, 1, 1, 13, 2, {PROCESS}, 4096, 1, 1, 2);
CREATE TABLE CUDA_GPU_MEMORY_USAGE_EVENTS
    (start, globalPid, deviceId, contextId, address, bytes, memKind, memoryOperationType, correlationId);
INSERT INTO CUDA_GPU_MEMORY_USAGE_EVENTS VALUES (9050, {PROCESS}, 1, 1, 65536, 4096, 2, 1, 5),
    (1050, {PROCESS}, 1, 1, 65536, 4096, 2, 0, 1), (8000, {PROCESS}, 1, 1, 131072, 512, 1, 1, 0);
CREATE TABLE NVTX_EVENTS (start, end, eventType, globalTid, text, textId);
INSERT INTO NVTX_EVENTS VALUES (2950, 3150, 59, {PROCESS | PID}, NULL, 12),
    (2500, 6000, 59, {PROCESS | PID}, 'outer', NULL), (2600, NULL, 34, {PROCESS | PID}, 'a mark', NULL);
CREATE TABLE ThreadNames (nameId, priority, globalTid);
INSERT INTO ThreadNames VALUES (11, 20, {PROCESS | WORKER});
CREATE TABLE PROCESSES (globalPid, pid, name);
INSERT INTO PROCESSES VALUES ({PROCESS}, {PID}, './app'), ({1 << 24}, 1, 'init');
CREATE TABLE META_DATA_EXPORT (name, value);
INSERT INTO META_DATA_EXPORT VALUES ('EXPORT_SCHEMA_VERSION_MAJOR', '3');
"""


def made_up_nsys_export(path, changes=""):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(f"PRAGMA synchronous = OFF; {_MADE_UP_EXPORT} {changes}")
    return path


def pytorch_totals(name):
    return json.loads((FIXTURES / f"{name}.totals.json").read_text())


def snapshot(name="snapshot"):
    return pickle.loads((FIXTURES / f"{name}.pickle").read_bytes())


def profile_text(name="profile"):
    return gzip.decompress((FIXTURES / f"{name}.json.gz").read_bytes()).decode()


def opened(folder, data):
    """Under a name that says nothing."""
    path = folder / "des données.bin"
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return open_trace(path)


def live_at_end(rows, column="size"):
    return int(rows[column][rows["end"] < 0].sum())
