"""Local paths and URLs behind one type, and safe ways to write to them."""

import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import IO, Any

from upath import UPath

from distdeconv.errors import InputError

PathLike = str | os.PathLike[str] | UPath

storage_options: ContextVar[Mapping[str, Any]] = ContextVar("storage_options", default={})  # noqa: B039


def locate(path: PathLike, beside: UPath | None = None) -> UPath:
    """An absolute path that carries its storage options, so that any worker can open it.

    A relative path starts from the folder of the file `beside`, or else from the working folder.
    """
    if isinstance(path, UPath) and not is_local(path):
        return path
    text = str(path)
    if "://" in text and not text.startswith("file://"):
        return UPath(text, **storage_options.get())
    text = os.path.expanduser(text.removeprefix("file://"))
    if beside is not None and not os.path.isabs(text):
        return locate(beside.parent / text)
    return UPath(os.path.abspath(text))


def is_local(path: UPath) -> bool:
    return path.protocol in ("", "file", "local")


def shown(path: PathLike) -> str:
    """The path as messages and provenance give it: a URL loses its password and signed query."""
    text = str(path)
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", text) if "://" in text else text


def open_bytes(path: UPath) -> IO[bytes]:
    try:
        return path.open("rb")
    except OSError as error:
        raise unreadable(path, error) from None


def unreadable(path: UPath, error: OSError) -> InputError:
    cause = "no such file" if isinstance(error, FileNotFoundError) else error.strerror or type(error).__name__
    return InputError(f"{shown(path)}: cannot be read ({cause.lower()}).")


def identity(path: UPath) -> list[Any]:
    """What changes when the file does, without reading it."""
    try:
        details = path.fs.info(path.path)
    except OSError as error:
        raise unreadable(path, error) from None
    return [shown(path), details["size"], str(details.get("ETag") or details.get("mtime"))]


@contextmanager
def replacing(path: UPath) -> Iterator[IO[bytes]]:
    """Write a file that appears whole or not at all."""
    if not is_local(path):
        with path.fs.open(path.path, "wb", autocommit=False) as upload:
            yield upload
        upload.commit()
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as stream:
            yield stream
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
