"""Names that NetCDF and xarray accept, for variables that a model may call anything."""

import re
import unicodedata
from collections.abc import Iterable
from urllib.parse import quote_from_bytes

from credibly.results.axes import unused

_LONGEST = 240  # bytes; NetCDF allows 256, and a suffix may follow
_UNSTORABLE = "\x00\ud800-\udfff"
_ILLEGAL = re.compile(rf"[/\x01-\x1f\x7f{_UNSTORABLE}]| \Z")
_LEGAL_START = re.compile(r"(?!_nc4_)[A-Za-z0-9_\x80-\U0010ffff]")  # _nc4_ is NetCDF's own prefix


def _percent(match: re.Match[str]) -> str:
    return quote_from_bytes(match[0].encode(errors="surrogatepass"), safe="")


def _legal(name: str) -> str:
    name = unicodedata.normalize("NFC", name)
    name = _ILLEGAL.sub(_percent, name)
    if not _LEGAL_START.match(name):
        name = f"_{name}"
    if len(name.encode()) > _LONGEST:
        name = name.encode()[:_LONGEST].decode(errors="ignore").rstrip()
    return name


def legal_names(names: Iterable[str], reserved: Iterable[str] = ()) -> dict[str, str]:
    """A distinct legal name for each of `names`. One that is legal and not reserved is kept."""
    names, taken = list(names), set(reserved)
    kept = {name for name in names if name == _legal(name)} - taken
    taken |= kept
    legal = {}
    for name in names:
        legal[name] = name if name in kept else unused(_legal(name), taken)
        taken.add(legal[name])
    return legal


def legal_label(label: str) -> str:
    """`label` without the characters that an HDF5 string cannot hold."""
    return re.sub(f"[{_UNSTORABLE}]", _percent, label)
