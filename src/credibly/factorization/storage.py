"""A factorisation as one NumPy `.npz` archive: plain arrays, and a JSON manifest for the rest."""

import json
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np

from credibly.common.atomic import replacing
from credibly.errors import InputError
from credibly.factorization.ids import Ids
from credibly.factorization.predictive import Component, Traits
from credibly.factorization.ratings import Catalogue
from credibly.verdict import Verdict

FORMAT = 1
_SIDES = ("users", "items")
_UNREADABLE = (
    *(BadZipFile, zlib.error, EOFError, OSError, RuntimeError),  # of the archive
    *(LookupError, ValueError, TypeError),  # of what it holds
)


class Contents(NamedTuple):
    method: str
    catalogue: Catalogue
    components: list[Component]
    verdict: Verdict


def write(path: Path, contents: Contents) -> None:
    method, catalogue, components, verdict = contents
    manifest = {"credibly_factorization": FORMAT, "method": method, "verdict": asdict(verdict)}
    manifest |= {name: getattr(catalogue, name) for name in ("ratings", "centre", "scale")}
    arrays: dict[str, Any] = {"starts": catalogue.starts, "rated": catalogue.rated}
    arrays["noise_variances"] = [component.noise_variance for component in components]
    for side in _SIDES:
        ids = getattr(catalogue, side)
        manifest[side] = {"names": ids.names.tolist(), "are_integers": ids.are_integers}
        points, moments = zip(*(getattr(c, side) for c in components), strict=True)
        arrays |= {f"{side}_points": points, f"{side}_moments": moments}
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, manifest=np.bytes_(json.dumps(manifest)), **arrays)


def read(path: Path) -> Contents:
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    try:
        with file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            # NumPy reads no further than an array's header says, and so may miss the checksum.
            if archive.zip and (member := archive.zip.testzip()):
                raise BadZipFile(f"{member} fails its checksum")
            manifest = json.loads(np.asarray(archive["manifest"]).item())
            if (found := manifest["credibly_factorization"]) <= FORMAT:
                return _contents(manifest, archive)
    except _UNREADABLE as error:
        raise InputError(
            f"{path} is damaged, or was not written by Factorization.save ({error}). Copy it "
            "again, or fit again."
        ) from None
    raise InputError(
        f"{path} has format {found}, and this version of credibly reads factorisations up to "
        f"format {FORMAT}. Upgrade credibly."
    )


def _contents(manifest: dict[str, Any], archive: Any) -> Contents:
    users, items = (Ids(**manifest[side]) for side in _SIDES)
    figures = (manifest[name] for name in ("ratings", "centre", "scale"))
    catalogue = Catalogue(users, items, archive["starts"], archive["rated"], *figures)
    traits = (map(Traits, archive[f"{s}_points"], archive[f"{s}_moments"]) for s in _SIDES)
    components = list(map(Component, *traits, archive["noise_variances"].tolist()))
    level, reasons, error = (manifest["verdict"][key] for key in ("level", "reasons", "error"))
    return Contents(
        manifest["method"], catalogue, components, Verdict(level, tuple(reasons), error)
    )
