"""Find damage in a netCDF file. HDF5 does not: it may hang, or fill lost cells with NaN.

A fit ends in a seal, which HDF5 ignores: a mark and the SHA-256 of all that precedes the mark.
Fits in format version 1 have none, so their parts are checked against each other.
"""

import hashlib
import itertools
import json
import mmap
import os
import struct
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

if TYPE_CHECKING:
    import h5py

_MARK = b"\nppl_crosscat sha256\n"
_SEAL = len(_MARK) + 32  # bytes
_PIECE = 2**20  # bytes, read at once
_HEAP = b"GCOL\x01"
_HEAP_HEADER, _ENTRY_HEADER = struct.Struct("<8xQ"), struct.Struct("<H6xQ")
_ADDRESS = 8  # bytes


class Damage(Exception):
    """The message says what is wrong with the file."""


def seal(content: bytes | memoryview) -> bytes:
    return _MARK + hashlib.sha256(content).digest()


def is_sealed(file: Path) -> bool:
    with file.open("rb") as stream:
        stream.seek(max(0, file.stat().st_size - _SEAL))
        return stream.read(len(_MARK)) == _MARK


def check_seal(file: Path) -> None:
    with file.open("rb") as stream:
        digest, size = hashlib.sha256(), os.fstat(stream.fileno()).st_size - _SEAL
        for start in range(0, size, _PIECE):
            digest.update(stream.read(min(_PIECE, size - start)))
        if stream.read() != _MARK + digest.digest():
            raise Damage("its bytes are not those that were saved")


def check_heaps(file: Path) -> None:
    """Walk the heaps that hold text before HDF5 does, as it never gets past an entry of zeros.

    They have no checksum. The layout is that of the HDF5 format's "global heap collection".
    """
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data.find(_HEAP)
        while 0 <= start <= len(data) - _HEAP_HEADER.size:
            (size,) = _HEAP_HEADER.unpack_from(data, start)
            if start + size > len(data):  # the mark is here by chance, or HDF5 will refuse it
                size = 0
            elif not _heap_is_whole(data[start : start + size]):
                raise Damage(f"the names and settings from byte {start:,} on are unreadable")
            start = data.find(_HEAP, start + max(size, 1))


def _heap_is_whole(heap: bytes) -> bool:
    at = _HEAP_HEADER.size
    while at + _ENTRY_HEADER.size <= len(heap):
        number, size = _ENTRY_HEADER.unpack_from(heap, at)
        if number == 0:  # the free space, which comes last
            return at + size == len(heap)
        at += _ENTRY_HEADER.size
        entry = heap[at : at + size]
        if size != _ADDRESS and (b"\0" in entry or entry.decode(errors="ignore").encode() != entry):
            return False
        at += size + -size % 8
    return at <= len(heap)


def check_chunks(file: Path) -> None:
    """A compressed chunk has a checksum, but the index that leads to it has none."""
    import h5py  # slow to import, and needed only for a saved fit

    def check(name: str, item: h5py.HLObject) -> None:
        if isinstance(item, h5py.Dataset) and item.compression and not _is_whole(item):
            raise Damage(f"part of {name} is lost")

    with h5py.File(file) as root:
        root.visititems(check)


def _is_whole(array: "h5py.Dataset") -> bool:
    chunks: list[h5py.h5d.StoreInfo] = []
    array.id.chunk_iter(chunks.append)
    steps = (range(0, n, step) for n, step in zip(array.shape, array.chunks, strict=True))
    corners = list(itertools.product(*steps))
    if [chunk.chunk_offset for chunk in chunks] != corners:
        return False
    size = array.file.id.get_filesize()
    if any(chunk.filter_mask or chunk.byte_offset + chunk.size > size for chunk in chunks):
        return False
    # A read searches the index where the listing above only walked it, and raises if that fails.
    return all(array.id.read_direct_chunk(corner)[1] for corner in corners)


def check_uncompressed(tree: xr.DataTree) -> None:
    """Labels and single numbers have no checksum. Most labels count from 0 or are saved twice."""
    first: dict[object, np.ndarray] = {}
    procedure = json.loads(tree.attrs["settings"]).get("procedure")  # its evidence is NaN
    for group in tree.children.values():
        for name, labels in group.indexes.items():
            expected = np.arange(len(labels)) if labels.dtype.kind == "i" else labels.to_numpy()
            if not (labels.is_unique and np.array_equal(labels, first.setdefault(name, expected))):
                raise Damage(f"its labels of each {name} are wrong")
        for name, value in group.data_vars.items():
            if value.ndim == 0 and np.isnan(value) and not procedure:
                raise Damage(f"{group.name}/{name} is not a number")
