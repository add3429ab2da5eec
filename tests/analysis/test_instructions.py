"""The x86-64 decoder, on encodings from the GNU assembler."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuinspect.analysis.host.instructions import access_width, is_atomic, loops_back

WIDTHS = [
    ("8a 07", 1),  # mov al,byte [rdi]
    ("66 8b 07", 2),  # mov ax,word [rdi]
    ("8b 07", 4),  # mov eax,dword [rdi]
    ("48 8b 07", 8),  # mov rax,qword [rdi]
    ("44 89 47 04", 4),  # mov dword [rdi+0x4],r8d
    ("c6 07 01", 1),  # mov byte [rdi],0x1
    ("66 c7 07 01 00", 2),  # mov word [rdi],0x1
    ("48 c7 07 01 00 00 00", 8),  # mov qword [rdi],0x1
    ("0f b6 07", 1),  # movzx eax,byte [rdi]
    ("0f b7 07", 2),  # movzx eax,word [rdi]
    ("48 0f bf 07", 2),  # movsx rax,word [rdi]
    ("48 63 07", 4),  # movsxd rax,dword [rdi]
    ("03 07", 4),  # add eax,dword [rdi]
    ("80 3f 00", 1),  # cmp byte [rdi],0x0
    ("83 3f 00", 4),  # cmp dword [rdi],0x0
    ("48 0f af 07", 8),  # imul rax,qword [rdi]
    ("f0 0f c1 07", 4),  # lock xadd dword [rdi],eax
    ("f0 48 0f b1 0f", 8),  # lock cmpxchg qword [rdi],rcx
    ("f3 0f 10 07", 4),  # movss xmm0,dword [rdi]
    ("f2 0f 10 07", 8),  # movsd xmm0,qword [rdi]
    ("0f 10 07", 16),  # movups xmm0,xmmword [rdi]
    ("f3 0f 6f 07", 16),  # movdqu xmm0,xmmword [rdi]
    ("66 0f 6e 07", 4),  # movd xmm0,dword [rdi]
    ("f3 0f 7e 07", 8),  # movq xmm0,qword [rdi]
    ("66 0f d6 07", 8),  # movq qword [rdi],xmm0
    ("0f 6f 07", 8),  # movq mm0,qword [rdi]
    ("f3 0f 58 07", 4),  # addss xmm0,dword [rdi]
    ("f3 0f 5a 07", 4),  # cvtss2sd xmm0,dword [rdi]
    ("f2 0f 2a 07", 4),  # cvtsi2sd xmm0,dword [rdi]
    ("66 0f 2e 07", 8),  # ucomisd xmm0,qword [rdi]
    ("c5 fa 10 07", 4),  # vmovss xmm0,dword [rdi]
    ("c5 fe 6f 07", 32),  # vmovdqu ymm0,ymmword [rdi]
    ("c4 c1 7c 10 00", 32),  # vmovups ymm0,ymmword [r8]
    ("62 e1 fe 48 6f 07", 64),  # vmovdqu64 zmm16,zmmword [rdi]
    ("62 e1 fe 28 6f 07", 32),  # vmovdqu64 ymm16,ymmword [rdi]
    ("62 f1 74 58 58 07", 4),  # vaddps zmm0,zmm1,dword bcst [rdi]
    ("c4 e2 7d 18 07", 4),  # vbroadcastss ymm0,dword [rdi]
    ("f3 a4", 1),  # rep movs byte es:[rdi],byte ds:[rsi]
    ("66 0f 2f 07", 8),  # comisd xmm0,qword [rdi]
    ("db 2f", 10),  # fld tbyte [rdi]
]
# Too few bytes is safe, too many is not.
DOUBTFUL = {
    "vmovdqu8 zmm0{k1},[rdi]": "62 f1 7f 49 6f 07",
    "vmaskmovps ymm0,ymm1,[rdi]": "c4 e2 75 2c 07",
    "vpgatherdd ymm0,[r10+ymm4*4],ymm7": "c4 c2 45 90 04 a2",
    "rep stosw": "66 f3 ab",
    "popcnt ax,[rdi]": "66 f3 0f b8 07",
    "movsxd bx,[rdi]": "66 63 1f",
    "jmp far [rdi]": "ff 2f",
    "lss edi,[rdi]": "0f b2 3f",
    "fnstenv, 16-bit": "66 d9 37",
    "invalid": "06",
    "cut short": "48 8b",
    "unreadable": "",
}


def test_common_instructions_have_their_widths():
    assert [(code, access_width(bytes.fromhex(code))) for code, _ in WIDTHS] == WIDTHS


@pytest.mark.parametrize("name", DOUBTFUL)
def test_a_doubtful_width_is_one_byte(name):
    assert access_width(bytes.fromhex(DOUBTFUL[name])) == 1


@settings(max_examples=200, derandomize=True, database=None)
@given(st.binary(max_size=16))
def test_any_bytes_have_a_width(code):
    assert access_width(code) >= 1


@pytest.mark.parametrize(("code", "atomic"), [("f0 0f c1 07", True), ("48 87 07", True), ("8b 47 f0", False)])
def test_locked_instructions_and_exchanges_are_atomic(code, atomic):
    assert is_atomic(bytes.fromhex(code)) == atomic


def test_only_a_jump_backwards_is_a_spin_loop():
    load_and_test = bytes.fromhex("8b 07 85 c0")
    assert loops_back(load_and_test + bytes.fromhex("74 fa"))
    assert not loops_back(load_and_test + bytes.fromhex("74 06"))
    assert not loops_back(load_and_test + bytes.fromhex("eb fa"))  # jmp
    assert not loops_back(load_and_test + bytes.fromhex("b8 74 f0 00 00"))  # a constant that looks like one
