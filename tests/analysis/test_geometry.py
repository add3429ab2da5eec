"""Extents and the address map, against sets of bytes."""

from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from gpuinspect.analysis.extent import Extent
from gpuinspect.analysis.memory import AddressMap

seeded = settings(max_examples=200, derandomize=True, deadline=None, database=None)


@st.composite
def extents(draw):
    width, height, depth = draw(st.integers(1, 5)), draw(st.integers(1, 4)), draw(st.integers(1, 3))
    pitch = width + draw(st.integers(0, 6))
    return Extent(draw(st.integers(0, 30)), width, height, depth, pitch, pitch * (height + draw(st.integers(0, 2))))


def bytes_of(extent):
    return {
        extent.begin + layer * extent.slice_pitch + row * extent.pitch + column
        for layer in range(extent.depth)
        for row in range(extent.height)
        for column in range(extent.width)
    }


@seeded
@given(extents())
def test_an_extent_holds_its_rows_and_not_their_padding(extent):
    held = bytes_of(extent)
    assert extent.end == max(held) + 1
    assert extent.is_contiguous == (len(held) == extent.end - extent.begin)
    for address in range(extent.end + 2):
        assert extent.first_byte_from(address) == min((byte for byte in held if byte >= address), default=None)


@seeded
@given(extents(), extents())
def test_two_extents_meet_at_their_lowest_common_byte(first, second):
    assert first.first_shared_byte(second) == min(bytes_of(first) & bytes_of(second), default=None)


@seeded
@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 8)), max_size=12))
def test_the_address_map_finds_what_a_table_of_bytes_does(ranges):
    buffers, owners = AddressMap(), {}
    for address, size in ranges:
        wanted = range(address, address + size)
        overlapped = buffers.overlapping(address, address + size)
        assert [buffer.address for buffer in overlapped] == sorted(
            {owners[at].address for at in wanted if at in owners}
        )
        for buffer in overlapped:
            buffers.remove(buffer)
        buffers.add(added := SimpleNamespace(address=address, size=size, end=address + size))
        owners = {at: owner for at, owner in owners.items() if owner not in overlapped} | dict.fromkeys(wanted, added)
        assert [buffers.find(at) for at in range(50)] == [owners.get(at) for at in range(50)]
