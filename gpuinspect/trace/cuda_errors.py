"""CUDA's result codes. The runtime and the driver number them alike."""

INVALID_VALUE = 1
OUT_OF_MEMORY = 2
UNLOADING = 4
NO_DEVICE = 100
INVALID_DEVICE = 101
INVALID_CONTEXT = 201
INVALID_HANDLE = 400
SET_ON_ACTIVE_PROCESS = 708
CONTEXT_IS_DESTROYED = 709
ILLEGAL_ADDRESS = 700
MISALIGNED_ADDRESS = 716

# After one of these the context is lost, and every later call repeats it.
STICKY = frozenset({226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911})
# With these a free rejects its argument. Others are about the moment: no GPU, or a capture under way.
BAD_POINTER = frozenset({INVALID_VALUE, 17, INVALID_HANDLE, 713})
# Answers rather than mistakes.
NORMAL = frozenset({UNLOADING, 600, 704})
# What programs get when they try whether something is available.
PROBING = frozenset({35, NO_DEVICE, 215, 217, 500, 705, 712, 800, 801, 910})

_NAMES = {
    1: "invalid argument",
    2: "out of memory",
    3: "not initialized",
    4: "CUDA is shutting down",
    9: "invalid configuration",
    12: "invalid pitch",
    13: "invalid device symbol",
    17: "invalid device pointer",
    21: "invalid copy direction",
    35: "driver too old for the runtime",
    46: "device busy or unavailable",
    98: "invalid device function",
    100: "no CUDA device",
    101: "invalid device ordinal",
    200: "invalid kernel image",
    201: "invalid context",
    209: "no kernel image for this GPU",
    215: "unsupported limit",
    217: "peer access unsupported",
    218: "invalid PTX",
    222: "PTX from a newer toolchain",
    226: "contained error",
    301: "file not found",
    400: "invalid handle",
    401: "illegal state",
    500: "not found",
    600: "not ready",
    700: "illegal address",
    701: "too many resources requested",
    702: "launch timed out",
    705: "peer access not enabled",
    708: "context already active",
    709: "context is destroyed",
    710: "device-side assert",
    712: "already registered",
    713: "not registered",
    714: "hardware stack error",
    715: "illegal instruction",
    716: "misaligned address",
    717: "invalid address space",
    718: "invalid program counter",
    719: "launch failure",
    720: "cooperative launch too large",
    800: "not permitted",
    801: "not supported",
    900: "not permitted during capture",
    901: "capture invalidated",
    904: "capture not joined",
    905: "dependency on uncaptured work",
    906: "legacy stream used during capture",
    910: "graph update failed",
    999: "unknown error",
}

# As the runtime and the driver spell them, where a finding speaks of an error that this run may not have had.
SET_ON_ACTIVE_PROCESS_NAMES = "cudaErrorSetOnActiveProcess", "CUDA_ERROR_PRIMARY_CONTEXT_ACTIVE"


def describe(code: int) -> str:
    return f'error {code}, "{_NAMES[code]}"' if code in _NAMES else f"error {code}"
