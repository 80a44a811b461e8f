"""Files that are written whole or not at all, and the versioned netCDF of a fit."""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import xarray as xr

from ppl_crosscat.data.export import data_to_csv, frame_to_csv
from ppl_crosscat.data.table import Table
from ppl_crosscat.data.trials import Trials
from ppl_crosscat.errors import InputError

FORMAT_VERSION = 1
_FORMAT = "ppl_crosscat_format"


def check_destination(path: str | os.PathLike[str]) -> Path:
    """Refuse a destination before the work of filling it is done."""
    file = Path(path).expanduser().resolve()
    if file.exists() and not file.is_file():
        raise InputError(f"Cannot save to {path}: it is not a file.")
    if not file.parent.is_dir():
        raise InputError(f"Cannot save to {path}: the folder {file.parent} does not exist.")
    if not os.access(file.parent, os.W_OK):
        raise InputError(f"Cannot save to {path}: the folder is not writable.")
    return file


def check_writable(path: str | os.PathLike[str]) -> Path:
    """Like `check_destination`, and a slip must not overwrite the user's table with a fit."""
    file = check_destination(path)
    if file.exists() and file.stat().st_size and file.suffix.lower() != ".nc":
        raise InputError(f"Will not replace {path}, which is not a .nc file. Choose another name.")
    return file


def write_tree(tree: xr.DataTree, path: str | os.PathLike[str]) -> None:
    file = check_writable(path)
    tree.attrs[_FORMAT] = FORMAT_VERSION
    tree.attrs.update({f"{name}_version": version(name) for name in ("ppl_crosscat", "jax")})
    write_whole(file, partial(_to_netcdf, tree))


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


def _to_netcdf(tree: xr.DataTree, file: Path) -> None:
    encoding = {
        node.path: {name: {"zlib": True} for name, x in node.data_vars.items() if x.ndim and x.size}
        for node in tree.children.values()
    }
    tree.to_netcdf(file, engine="h5netcdf", encoding=encoding)


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a table in which no name or label can run as a formula. It replaces no file."""
    write_whole(check_new(path, (".csv",)), partial(frame_to_csv, frame))


def write_whole(file: Path, writer: Callable[[Path], object]) -> None:
    try:
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".saving-") as folder:
            draft = Path(folder) / file.name
            writer(draft)
            with draft.open("r+b") as written:
                os.fsync(written.fileno())
            draft.replace(file)
    except OSError as error:
        raise InputError(f"Cannot save to {file}: {error.strerror or error}.") from None


def read_tree(path: str | os.PathLike[str]) -> xr.DataTree:
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"There is no saved fit {str(path)!r}.")
    try:
        with xr.open_datatree(file, engine="h5netcdf") as tree:
            found = tree.attrs.get(_FORMAT)
            if found == FORMAT_VERSION:
                return tree.load()
    except (OSError, ValueError, KeyError, RuntimeError):
        raise InputError(f"{path} is not a saved fit, or is damaged.") from None
    if found is None:
        raise InputError(f"{path} is a netCDF file, but not a fit saved by ppl_crosscat.")
    raise InputError(
        f"{path} has format version {found}, and this release reads version {FORMAT_VERSION}. "
        "Upgrade ppl_crosscat."
    )
