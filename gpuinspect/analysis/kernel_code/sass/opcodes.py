"""What kind of thing each opcode does. An opcode that is not here is treated as able to do anything."""

from __future__ import annotations

import enum
import re


class Kind(enum.Enum):
    ARITHMETIC = enum.auto()  # its result comes from its operands
    COMPARISON = enum.auto()  # it writes only predicates
    FRESH = enum.auto()  # its result comes from the hardware
    MATRIX = enum.auto()
    TEXTURE = enum.auto()
    ON_CHIP_LOAD = enum.auto()
    ON_CHIP_STORE = enum.auto()
    LOAD = enum.auto()  # these three may reach global memory
    STORE = enum.auto()
    ATOMIC = enum.auto()
    BULK_COPY = enum.auto()
    TENSOR_COPY = enum.auto()  # its addresses are in a descriptor
    CONTROL = enum.auto()
    INERT = enum.auto()  # it writes no register, and no memory that matters here
    UNKNOWN = enum.auto()


_INTEGER = (
    "MOV IMAD IMUL IADD IADD3 VIADD VIADDMNMX LEA LOP LOP3 SHF SHL SHR SEL PRMT IMNMX VIMNMX VIMNMX3 IABS FLO POPC "
    "BREV BMSK SGXT LDC VABSDIFF VABSDIFF4 IDP"
)
_FLOAT = (
    "FADD FMUL FFMA FSEL FSET FMNMX FMNMX3 FRND FSWZADD FADD2 FMUL2 FFMA2 FHADD FHFMA MUFU DADD DMUL DFMA HADD2 HMUL2 "
    "HFMA2 HSET2 HMNMX2 VHMNMX F2F F2I I2F I2I F2FP F2IP I2FP I2IP"
)
_NAMES = {
    Kind.ARITHMETIC: f"{_INTEGER} {_FLOAT} R2UR SHFL REDUX CREDUX MOVM P2R BMOV",
    Kind.COMPARISON: "ISETP FSETP DSETP HSETP2 PLOP3 FCHK R2P",
    Kind.FRESH: "S2R CS2R LEPC VOTE MATCH B2R QSPC ELECT",
    Kind.TEXTURE: "TEX TLD TLD4 TXD TXQ TMML SULD",
    Kind.ON_CHIP_LOAD: "LDS LDL LDSM ATOMS SYNCS",
    Kind.ON_CHIP_STORE: "STS STL STSM STAS REDAS SUST SURED",
    Kind.LOAD: "LDG LD LDGSTS",
    Kind.STORE: "STG ST",
    Kind.ATOMIC: "ATOMG ATOM RED REDG",
    Kind.BULK_COPY: "UBLKCP UBLKRED",
    Kind.TENSOR_COPY: "UTMALDG UTMASTG UTMAREDG",
    Kind.CONTROL: "BRA BRX BRXU EXIT RET CALL BPT",
    Kind.INERT: "NOP BSSY BSYNC BREAK BAR WARPSYNC DEPBAR LDGDEPBAR MEMBAR ERRBAR CGAERRBAR CCTL YIELD NANOSLEEP FENCE "
    "WARPGROUP ENDCOLLECTIVE ACQBULK PREEXIT ARRIVES UTMACMDFLUSH USETMAXREG USETSHMSZ UCGABAR_ARV UCGABAR_WAIT "
    "UTMACCTL UTMAPF UBLKPF PMTRIG",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
_MATRIX = re.compile(r"[HIDBQO]G?MMA")
# The uniform datapath computes once for a warp what these compute for a thread.
_UNIFORM = {
    **{f"U{name}": name for name in f"{_INTEGER} {_FLOAT} ISETP FSETP PLOP3 LEPC".split()},
    "LDCU": "LDC",
    "S2UR": "S2R",
    "CS2UR": "CS2R",
    "VOTEU": "VOTE",
    "UP2UR": "P2R",
    "UR2UP": "R2P",
}


def classify(name: str) -> tuple[str, Kind]:
    """Also gives a uniform opcode the name of its twin."""
    name = _UNIFORM.get(name, name)
    return name, Kind.MATRIX if _MATRIX.fullmatch(name) else _KINDS.get(name, Kind.UNKNOWN)
