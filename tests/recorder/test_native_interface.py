"""What the libraries show to a program, and the vocabulary that they share with Python."""

import re
import subprocess

import pytest
from spool_records import RECORD

from gpuinspect.build import CORE_SOURCES
from gpuinspect.recorder import RECORDER, SHIM
from gpuinspect.trace import events, schema

HEADER = re.sub(r"//.*", "", (RECORDER.parent / "core/records.h").read_text())
CORE_HEADER = re.sub(r"//.*", "", (CORE_SOURCES / "event.h").read_text())
GLIBC = {"libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "ld-linux-x86-64.so.2"}


def output_of(*command):
    return subprocess.check_output(command, text=True)


def constants(text):
    pairs = re.findall(r"\b([A-Z_]+) = (\d+)(?:ull)?(?: << (\d+))? ?[,;}]", text)
    return {name: int(value) << int(shift or 0) for name, value, shift in pairs}


@pytest.mark.usefixtures("stand_in")
@pytest.mark.parametrize("library", [SHIM, RECORDER], ids=["shim", "recorder"])
def test_library_needs_glibc_alone(library):
    needed = set(re.findall(r"\(NEEDED\).*\[(.*)\]", output_of("readelf", "--dynamic", library)))
    assert needed and needed <= GLIBC


@pytest.mark.usefixtures("stand_in")
def test_shim_loads_with_any_libc():
    """It asks for no recent version of a symbol, and for nothing that glibc 2.17 or musl lacks."""
    needs = re.findall(r" U (\w+)(?:@(.*))?", output_of("nm", "--dynamic", "--undefined-only", SHIM))
    assert {version for _, version in needs} <= {"", "GLIBC_2.2.5"}
    assert {name for name, _ in needs} <= {
        *("dlsym", "dlerror", "getpid", "raise", "pthread_atfork", "sched_yield", "syscall", "stdout"),
        *("sigaddset", "sigaltstack", "sigdelset", "sigfillset", "sigismember", "strlen", "memcpy", "memset"),
        *("__errno_location", "__stack_chk_fail"),
    }


@pytest.mark.usefixtures("stand_in")
def test_recorder_exports_only_its_entry_point():
    exported = output_of("nm", "--dynamic", "--defined-only", RECORDER).split()[2::3]
    assert [name for name in exported if not name.startswith("gpuinspect_")] == [
        "InitializeInjection",
        "InitializeInjectionNvtx2",
        "InitializeInjectionNvtxExtension",
    ]


@pytest.mark.usefixtures("stand_in")
def test_shim_exports_only_its_entry_points_and_names_from_glibc():
    names = output_of("nm", "--dynamic", "--defined-only", SHIM).split()[2::3]
    own = [name for name in names if name.startswith("_Z") or "gpuinspect" in name]
    assert own == ["gpuinspect_shim_v1", "gpuinspect_shim_watch_aborts", "gpuinspect_shim_watch_frees"]


@pytest.mark.parametrize(
    "mirror",
    [events.Op, events.Flag, events.Origin, events.Side, events.TensorRole, schema.Kind, schema.Direction, schema.Mode],
)
def test_enums_agree(mirror):
    in_header = constants(re.search(rf"enum (?:class )?{mirror.__name__} .*?}}", HEADER + CORE_HEADER, re.S)[0])
    assert in_header == {member: getattr(mirror, member) for member in dir(mirror) if member.isupper()}


def test_constants_agree():
    in_header = constants("".join(re.findall(r"^constexpr .*", HEADER, re.M)))
    del in_header["PAYLOAD_OFFSET"]
    assert in_header == {name: getattr(events, name) for name in in_header}


def test_record_layouts_agree():
    sizes = {"uint64_t": 8, "uint32_t": 4, "int32_t": 4, "uint16_t": 2, "uint8_t": 1, "Op": 1}
    fields = [
        (name, sizes[kind] * int(count or 1))
        for kind, names in re.findall(r"(\w+) (.*);", re.search(r"struct Record {(.*?)}", HEADER, re.S)[1])
        for name, count in re.findall(r"(\w+)(?:\[(\d+)\])?", names)
    ]
    assert fields == [(name, RECORD[name].itemsize) for name in RECORD.names]
