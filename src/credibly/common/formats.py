"""Tell a user who gave one kind of stored file for another what it is."""

_CHECKPOINT = "the checkpoint of {}, which the same call of fit resumes with checkpoint="
_MARKS = (  # where the first bytes tell, what they are, and what they tell
    (0, b"\x89HDF", "a NetCDF file, such as a posterior that credibly.load opens"),
    (30, b"header.npy", _CHECKPOINT.format("a sampler")),
    (0, b'{"format": "credibly-simulations"', _CHECKPOINT.format("'abc'")),
    (30, b"manifest.npy", "a factorisation, which Factorization.load opens"),
    (0, b'{"kind": "credibly.online"', "a learner of credibly.online, whose load opens it"),
    (8, b'{"__metadata__"', "a safetensors file, such as one that credibly.deep.load opens"),
)
OPENING_BYTES = 64


def likeness(opening: bytes) -> str:
    """A sentence, after a space, on what a file with these first bytes seems to be; or nothing."""
    found = (what for start, mark, what in _MARKS if opening.startswith(mark, start))
    return "".join(f" It begins like {what}." for what in found)
