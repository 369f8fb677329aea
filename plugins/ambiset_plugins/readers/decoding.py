"""Decode the bytes of a text file."""

import io

_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


def decode_text(contents: bytes, encoding: str | None) -> str:
    """Return the text with `\\n` line ends and no byte-order mark. Raise UnicodeError if binary."""
    import chardet

    if encoding is None:
        detected = chardet.detect(
            contents, max_bytes=len(contents) + 1, include_encodings=_ENCODINGS
        )
        encoding = detected["encoding"] or "utf-8"
    text = io.TextIOWrapper(io.BytesIO(contents), encoding).read().removeprefix("\ufeff")
    if "\0" in text:
        raise UnicodeError
    return text
