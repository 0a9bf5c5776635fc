"""Lists the GPU architectures that a binary holds machine code for, with no CUDA toolkit."""

import mmap
import struct

_MAGIC = struct.pack("<IH", 0xBA55ED50, 1)
_CONTAINER = struct.Struct("<6xHQ")  # header size, size of its entries
_ENTRY = struct.Struct("<H2xIQ12xI")  # kind, header size, payload size, architecture
_MACHINE_CODE = 2


def architectures(data: bytes | mmap.mmap) -> set[int]:
    """Finds each fatbin by its magic number, so a file, a section and an array all count."""
    found = set()
    position = data.find(_MAGIC, 0)
    while 0 <= position <= len(data) - _CONTAINER.size:
        header_size, size = _CONTAINER.unpack_from(data, position)
        position += _CONTAINER.size
        end = position + size
        if header_size == _CONTAINER.size and end <= len(data):
            while position + _ENTRY.size <= end:
                kind, entry_size, payload, architecture = _ENTRY.unpack_from(data, position)
                if entry_size < _ENTRY.size or position + entry_size + payload > end:
                    break
                if kind == _MACHINE_CODE:
                    found.add(architecture)
                position += entry_size + payload
        position = data.find(_MAGIC, position)
    return found


def cubin_architecture(abi_version: int, flags: int) -> int:
    """From a bare cubin's ELF header. ABI version 8 moved the field."""
    return (flags >> 8 if abi_version >= 8 else flags) & 0xFF
