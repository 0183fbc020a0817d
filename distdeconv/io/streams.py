"""The bytes of a plain, gzip or BGZF file, in large batches."""

import codecs
import re
from collections.abc import Iterable, Iterator

import numpy as np
from isal import igzip, isal_zlib
from upath import UPath

from distdeconv.errors import InputError
from distdeconv.io import bgzf
from distdeconv.limits import MAX_LINE_BYTES
from distdeconv.paths import open_bytes, shown


def inflated(path: UPath, batch_bytes: int = bgzf.BATCH_BYTES) -> Iterator[bytes]:
    """The whole file, decompressed if need be, in batches that end anywhere."""
    with open_bytes(path) as stream:
        head = stream.read(bgzf.HEADER_BYTES)
        if bgzf.is_bgzf(head):
            bgzf.check_ending(stream, shown(path))
            yield from bgzf.inflate_range(stream, shown(path), batch_bytes=batch_bytes)
            return
        stream.seek(0)
        content = igzip.open(stream) if head.startswith(b"\x1f\x8b") else stream
        try:
            while batch := content.read(batch_bytes):
                yield batch
        except (EOFError, igzip.BadGzipFile, isal_zlib.error):  # type: ignore[misc]
            raise InputError(f"{shown(path)} is truncated or damaged. Copy it again.") from None


def whole_lines(batches: Iterable[bytes], source: str) -> Iterator[np.ndarray]:
    """Read-only uint8 arrays that each end with a newline, so that a parser can never run off the end."""
    rest = b""
    for number, batch in enumerate(batches):
        text = rest + (batch if number else batch.removeprefix(codecs.BOM_UTF8))
        end = text.rfind(b"\n") + 1
        rest = text[end:]
        if len(rest) > MAX_LINE_BYTES:
            raise InputError(f"{source}: a line is longer than the limit of {MAX_LINE_BYTES:,} bytes.")
        if end:
            yield np.frombuffer(text, np.uint8, end)
    if rest:
        yield np.frombuffer(rest + b"\n", np.uint8)


def bad_line(
    path: UPath, text: np.ndarray, at: int, cause: str, whole_text: Iterable[np.ndarray] | None = None
) -> InputError:
    """An error about the line at `text[at]`. Its number is sought only now, so parsers count none."""
    line = bytes(text[at : at + MAX_LINE_BYTES]).partition(b"\n")[0]
    pattern = re.compile(
        rb"^[ \t\r]*" + re.escape(line[:4096]) + (b"$" if len(line) <= 4096 else b""), re.MULTILINE
    )
    number = 1
    for batch in map(bytes, whole_text or whole_lines(inflated(path), shown(path))):
        found = pattern.search(batch) if line in batch else None
        number += batch.count(b"\n", 0, found.start() if found else None)
        if found:
            break
    return line_error(path, number, line, cause)


def line_error(path: UPath, number: int, line: bytes, cause: str) -> InputError:
    quoted = " ".join(line[:60].decode(errors="replace").split())
    return InputError(f"{shown(path)}, line {number:,} ({quoted!r}): {cause}" + "." * (cause[-1] != "?"))
