"""Files that are written whole or not at all, and the versioned netCDF of a fit."""

import itertools
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import xarray as xr

from ppl_crosscat.data import damage
from ppl_crosscat.data.export import data_to_csv, frame_to_csv
from ppl_crosscat.data.table import Table
from ppl_crosscat.data.trials import Trials
from ppl_crosscat.errors import InputError

FORMAT_VERSION = 3
_FORMAT = "ppl_crosscat_format"
_UNREADABLE = (OSError, ValueError, KeyError, RuntimeError, TypeError, OverflowError)


def check_destination(path: str | os.PathLike[str]) -> Path:
    """Refuse a destination before the work of filling it is done."""
    file = Path(path).expanduser().resolve()
    if file.exists() and not file.is_file():
        raise InputError(f"Cannot save to {path}: it is not a file.")
    if not file.parent.is_dir():
        raise InputError(f"Cannot save to {path}: the folder {file.parent} does not exist.")
    if not os.access(file.parent, os.W_OK):
        raise InputError(f"Cannot save to {path}: the folder is not writable.")
    # By its mode too, as root may write to anything.
    if file.exists() and not (os.access(file, os.W_OK) and file.stat().st_mode & 0o222):
        raise InputError(f"Cannot save to {path}: the file is read-only.")
    return file


def check_writable(path: str | os.PathLike[str]) -> Path:
    """Like `check_destination`, and a fit may replace nothing but another fit."""
    file = check_destination(path)
    if _is_taken(file) and not (file.suffix.lower() == ".nc" and _is_fit(file)):
        raise InputError(
            f"Will not replace {path}, which is not a saved fit ending in .nc. Choose another name."
        )
    return file


def spare_name(path: str | os.PathLike[str], word: str) -> Path:
    """`path` if it holds nothing, and otherwise a new name beside it that has `word` in it."""
    file = Path(path).expanduser()
    words = itertools.chain([word], (f"{word}-{number}" for number in itertools.count(2)))
    others = (file.with_stem(f"{file.stem}.{each}") for each in words)
    return next(other for other in others if not other.exists()) if _is_taken(file) else file


def _is_taken(file: Path) -> bool:
    return file.exists() and file.stat().st_size > 0


def _is_fit(file: Path) -> bool:
    try:
        return damage.is_sealed(file) or _version(file) == 1
    except _UNREADABLE:
        return False


def write_tree(tree: xr.DataTree, path: str | os.PathLike[str]) -> None:
    file = check_writable(path)
    tree.attrs[_FORMAT] = FORMAT_VERSION
    tree.attrs.update({f"{name}_version": version(name) for name in ("ppl_crosscat", "jax")})
    write_whole(file, partial(_to_netcdf, tree, sealed=True))


def check_new(path: str | os.PathLike[str], endings: tuple[str, ...] = (".nc", ".csv")) -> Path:
    """Simulated or filled cells must never take the place of a real table or a fit."""
    file = check_destination(path)
    if file.suffix.lower() not in endings:
        raise InputError(f"Cannot save to {path}: end its name in {' or '.join(endings)}.")
    if file.exists():
        raise InputError(f"Will not replace {path}. Choose another name.")
    return file


def write_new(content: xr.DataTree | Table | Trials, path: str | os.PathLike[str]) -> None:
    writer: Callable = _to_netcdf if isinstance(content, xr.DataTree) else data_to_csv
    write_whole(check_new(path), partial(writer, content))


def _to_netcdf(tree: xr.DataTree, file: Path, sealed: bool = False) -> None:
    """By way of memory, as HDF5 crashes the process when a write of its own fails."""
    encoding = {
        node.path: {name: {"zlib": True} for name, x in node.data_vars.items() if x.ndim and x.size}
        for node in tree.children.values()
    }
    with tree.to_netcdf(engine="h5netcdf", encoding=encoding) as content, file.open("wb") as stream:
        stream.write(content)
        if sealed:
            stream.write(damage.seal(content))


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a table in which no name or label can run as a formula. It replaces no file."""
    write_whole(check_new(path, (".csv",)), partial(frame_to_csv, frame))


def write_whole(file: Path, writer: Callable[[Path], object]) -> None:
    """`writer` fills a draft, which takes the place of `file` only once it is on the disk."""
    try:
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".saving-") as folder:
            draft = Path(folder) / file.name
            writer(draft)
            with draft.open("r+b") as written:
                os.fsync(written.fileno())
            if file.exists():
                _copy_permissions(file, draft)
            draft.replace(file)
    except OSError as error:
        raise InputError(f"Cannot save to {file}: {error.strerror or error}.") from None


def _copy_permissions(file: Path, draft: Path) -> None:
    if os.name == "posix":
        old = file.stat()
        # Only a member may set the group, and only root the owner.
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):
                os.chown(draft, owner, group)
    with suppress(OSError):  # some file systems have no permissions
        shutil.copystat(file, draft)  # with its access control list
    draft.touch()


def read_tree(path: str | os.PathLike[str]) -> xr.DataTree:
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"There is no saved fit {str(path)!r}.")
    try:
        if sealed := damage.is_sealed(file):
            damage.check_seal(file)
        else:
            damage.check_heaps(file)
        if (found := _version(file)) in range(1, FORMAT_VERSION + 1):
            if not sealed and found != 1:
                raise damage.Damage("its end is lost, or another program has rewritten it")
            return _load(file, sealed)
    except damage.Damage as error:
        raise InputError(f"{path} is damaged: {error}. Use a copy, or fit again.") from None
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except _UNREADABLE:
        raise InputError(f"{path} is not a saved fit, or is damaged.") from None
    if found is None:
        raise InputError(f"{path} is a netCDF file, but not a fit saved by ppl_crosscat.")
    raise InputError(
        f"{path} has format version {found}, and this release reads up to version "
        f"{FORMAT_VERSION}. Upgrade ppl_crosscat."
    )


def _version(file: Path) -> int | None:
    import h5py  # slow to import, and needed only for a saved fit

    with h5py.File(file) as root:
        return int(root.attrs[_FORMAT].item()) if _FORMAT in root.attrs else None


def _load(file: Path, sealed: bool) -> xr.DataTree:
    if not sealed:
        damage.check_chunks(file)
    with xr.open_datatree(file, engine="h5netcdf") as tree:
        tree.load()
    if not sealed:
        damage.check_uncompressed(tree)
    return tree
