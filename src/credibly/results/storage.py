"""A result and its verdict as one NetCDF file. docs/posterior.md defines the format.

The groups hold the numbers in ArviZ's layout. A JSON manifest holds whatever NetCDF would alter
or has no place for: true names, order, types, labels, the verdict and the record. Reading needs
only the manifest and the raw arrays, so it does not depend on xarray's conventions for decoding.
"""

import io
import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from credibly.common.atomic import check_writable, replacing
from credibly.common.formats import OPENING_BYTES, likeness
from credibly.errors import InputError
from credibly.modeling.protocols import Axes, Recipe
from credibly.results.datatree import group_names, to_datatree
from credibly.results.result import Result
from credibly.verdict import Level, Verdict

FORMAT = 2
"""Raise it only for a change that an older reader would misread: readers skip unknown keys."""

_NEW_IN_FORMAT_2 = {"power", "calibration"}

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def _manifest(result: Result, verdict: Verdict) -> str:
    names = group_names(result)

    def entries(group: str, arrays: Mapping[str, NDArray[Any]]) -> list[dict[str, Any]]:
        return [
            {"name": name, "stored_as": names[group][name], "dtype": a.dtype.name, "shape": a.shape}
            for name, a in arrays.items()
        ]

    manifest = {
        "method": result.method,
        "log_evidence": result.log_evidence,
        "verdict": asdict(verdict),
        "record": dict(result.record),
        "posterior": entries("posterior", result.draws),
        "sample_stats": entries("sample_stats", result.statistics),
        "dims": result.axes.dims,
        "coords": result.axes.coords,
    }
    if result.recipe:
        manifest["model"] = result.recipe.description
        manifest["constant_data"] = entries("constant_data", result.recipe.arrays)
    return json.dumps(manifest, default=lambda array: array.tolist())


def _storable(arrays: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """NetCDF has no float of under 32 bits."""
    return {
        name: a.astype(np.float32) if a.dtype.kind not in "biu" and a.itemsize < 4 else a
        for name, a in arrays.items()
    }


def write(path: Path, result: Result, verdict: Verdict) -> None:
    """Store a result whose axes are complete."""
    check_writable(path)
    tree = to_datatree(
        replace(result, draws=_storable(result.draws), statistics=_storable(result.statistics))
    )
    needed = 2 if result.recipe and _NEW_IN_FORMAT_2 & result.recipe.description.keys() else 1
    tree.attrs = {"credibly_format": needed, "credibly_manifest": _manifest(result, verdict)}
    checksums = {
        group.path: {name: {"fletcher32": True} for name, a in group.data_vars.items() if a.size}
        for group in tree.children.values()
    }
    # HDF5 crashes the process after a write that failed, so it is kept away from the disk.
    tree.to_netcdf(image := io.BytesIO(), engine="h5netcdf", encoding=checksums)
    with replacing(path) as scratch:
        scratch.write_bytes(image.getbuffer())


def _check_signature(path: Path) -> None:
    try:
        with path.open("rb") as file:
            opening = file.read(OPENING_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if not opening.startswith(_HDF5_SIGNATURE):
        raise InputError(
            f"{path} is {'not a NetCDF-4 file' if opening else 'empty'}, so it holds no "
            f"posterior.{likeness(opening)} Give a file written by Posterior.save or by "
            "`credibly fit --out`."
        )


def _check_format(path: Path, attrs: Mapping[str, Any]) -> None:
    if "credibly_format" not in attrs:
        raise InputError(
            f"{path} was not written by Posterior.save, so it has no verdict. "
            "Open it with xarray.open_datatree."
        )
    if (found := int(attrs["credibly_format"])) > FORMAT:
        raise InputError(
            f"{path} has format {found}, and this version of credibly reads formats up to "
            f"{FORMAT}. Upgrade credibly."
        )


def _contents(file: Any) -> tuple[Result, Verdict]:
    manifest = json.loads(file.attrs["credibly_manifest"])

    def array(group: str, entry: Mapping[str, Any]) -> NDArray[Any]:
        values = np.asarray(file[group][entry["stored_as"]][...])
        if list(values.shape) != entry["shape"]:
            raise ValueError(f"{entry['name']!r} no longer has the shape that was judged")
        return values.astype(entry["dtype"], copy=False)

    draws, statistics = (
        {entry["name"]: array(group, entry) for entry in manifest[group]}
        for group in ("posterior", "sample_stats")
    )
    axes = Axes(manifest["dims"], manifest["coords"])
    if {k: len(v) for k, v in axes.dims.items()} != {k: v.ndim - 2 for k, v in draws.items()}:
        raise ValueError("its variables and their axes do not match")
    level, reasons, error = (manifest["verdict"][key] for key in ("level", "reasons", "error"))
    if level not in get_args(Level):
        raise ValueError(f"the verdict has the unknown level {level!r}")
    recipe = None
    if "model" in manifest:
        columns = {e["name"]: array("constant_data", e) for e in manifest["constant_data"]}
        recipe = Recipe(manifest["model"], columns)
    return (
        Result(
            manifest["method"],
            draws,
            axes,
            statistics,
            manifest["record"],
            manifest["log_evidence"],
            recipe=recipe,
        ),
        Verdict(level, tuple(reasons), error),
    )


def read(path: Path) -> tuple[Result, Verdict]:
    """All that `write` stored, in memory, with the file closed."""
    import h5netcdf  # slow to import, and most fits never need it

    _check_signature(path)
    try:
        with h5netcdf.File(path, "r") as file:
            _check_format(path, file.attrs)
            return _contents(file)
    except InputError:
        raise
    except (OSError, LookupError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{path} is cut short, damaged or edited ({error}). Copy it again, or fit again."
        ) from error
