"""Steps shared by the kernels that parse text. The text always ends with a newline, which stops them."""

from typing import Any

import numpy as np

from distdeconv.accelerate import inline

TAB, NEWLINE, RETURN, SPACE, HASH = 9, 10, 13, 32, 35
PLUS, COMMA, MINUS, DOT = 43, 44, 45, 46
NOT_A_NUMBER = -1
_EACH_BYTE = np.uint64(0x0101010101010101)  # unsigned, since only that may overflow
_TRACK = np.frombuffer(b"track", np.uint8)


@inline
def is_blank(byte: int) -> bool:
    return (byte == TAB) | (byte == SPACE) | (byte == RETURN)


@inline
def skip_blanks(text: np.ndarray, at: int) -> int:
    while is_blank(byte_at(text, at)):
        at += 1
    return at


@inline
def field_end(text: np.ndarray, at: int) -> int:
    while at + 8 <= len(text):
        found = _bytes_below(_word(text, at), SPACE + 1)
        if found != 0:
            return at + _first_byte(found)
        at += 8
    while text[at] > SPACE:
        at += 1
    return at


@inline
def next_line(text: np.ndarray, at: int) -> int:
    while at + 8 <= len(text):
        found = _bytes_below(_word(text, at) ^ (NEWLINE * np.int64(_EACH_BYTE)), 1)
        if found != 0:
            return at + _first_byte(found) + 1
        at += 8
    while text[at] != NEWLINE:
        at += 1
    return at + 1


@inline
def byte_at(text: np.ndarray, at: int) -> int:
    """`text[at]`, without the test for a negative index."""
    return text[np.uint64(at)]


@inline
def _word(text: np.ndarray, at: int) -> Any:
    """Eight bytes, the first lowest. The compiler makes this one load."""
    word = np.int64(0)
    for step in range(8):
        word |= np.int64(byte_at(text, at + step)) << (8 * step)
    return word


@inline
def _bytes_below(word: Any, limit: int) -> Any:
    """Its lowest set bit, if any, is in the first byte that is less than `limit`."""
    return np.int64(np.uint64(word) - np.uint64(limit) * _EACH_BYTE) & ~word & (np.int64(_EACH_BYTE) << 7)


@inline
def _first_byte(found: Any) -> Any:
    """Counts the bytes below the lowest set bit."""
    below = (np.uint64(found) - np.uint64(1)) & ~np.uint64(found)
    return (np.int64((below & _EACH_BYTE) * _EACH_BYTE) >> 56) - 1


@inline
def whole_number(text: np.ndarray, at: int) -> tuple[int, int]:
    """The field's value, or `NOT_A_NUMBER`, and where its digits end."""
    value, at = digits(text, at)
    return (value if text[at] <= SPACE else NOT_A_NUMBER), at


@inline
def same_field(text: np.ndarray, at: int, other: int, length: int) -> bool:
    """Whether the field at `at` equals the one of `length` bytes at `other`."""
    for step in range(length):
        if text[at + step] != text[other + step]:
            return False
    return text[at + length] <= SPACE


@inline
def next_record(text: np.ndarray, at: int) -> int:
    """Where the next record starts, past empty lines, comments and `track` lines; or the text's end."""
    while at < len(text):
        at = skip_blanks(text, at)
        if text[at] != NEWLINE and text[at] != HASH and not (text[at] == 116 and is_word(text, at, _TRACK)):
            break
        at = next_line(text, at)
    return at


@inline
def is_word(text: np.ndarray, at: int, word: np.ndarray) -> bool:
    for step in range(len(word)):
        if text[at + step] != word[step]:
            return False
    return text[at + len(word)] <= SPACE


@inline
def next_field(text: np.ndarray, at: int) -> int:
    """The start of the following field, or the line's end."""
    return skip_blanks(text, field_end(text, at))


@inline
def digits(text: np.ndarray, at: int) -> tuple[int, int]:
    """The value of the digits here, or `NOT_A_NUMBER`, and where they end."""
    start, value = at, 0
    while 48 <= byte_at(text, at) <= 57:
        value = value * 10 + (byte_at(text, at) - 48)
        at += 1
    return (value if 0 < at - start <= 18 else NOT_A_NUMBER), at


@inline
def number_field(text: np.ndarray, at: int) -> tuple[int, int]:
    """The field's value, or `NOT_A_NUMBER`, and the start of the following field."""
    value, at = whole_number(text, at)
    return value, skip_blanks(text, at)


@inline
def field_hash(text: np.ndarray, at: int) -> tuple[int, int]:
    """A 64-bit hash of the field, and its end."""
    end = field_end(text, at)
    value = _mixed(end - at)
    while at + 8 <= end:
        value = _mixed(value ^ _word(text, at))
        at += 8
    rest = 0
    for place in range(at, end):
        rest = rest << 8 | byte_at(text, place)
    return _mixed(value ^ rest), end


@inline
def _mixed(value: int) -> int:
    for _ in range(2):
        value *= -7046029254386353131
        value ^= (value >> 32) & 0xFFFFFFFF
    return value
