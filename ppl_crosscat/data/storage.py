"""Versioned netCDF files, written atomically."""

import os
import tempfile
from importlib.metadata import version
from pathlib import Path

import xarray as xr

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
    encoding = {
        node.path: {name: {"zlib": True} for name, array in node.data_vars.items() if array.ndim}
        for node in tree.children.values()
    }
    try:
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".saving-") as folder:
            draft = Path(folder) / file.name
            tree.to_netcdf(draft, engine="h5netcdf", encoding=encoding)
            with draft.open("r+b") as written:
                os.fsync(written.fileno())
            draft.replace(file)
    except OSError as error:
        raise InputError(f"Cannot save to {path}: {error.strerror or error}.") from None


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
