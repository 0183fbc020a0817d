"""Steps shared by the kernels that parse text. The text always ends with a newline, which stops them."""

import numpy as np

from distdeconv.accelerate import inline

TAB, NEWLINE, RETURN, SPACE, HASH = 9, 10, 13, 32, 35
PLUS, COMMA, MINUS, DOT = 43, 44, 45, 46
NOT_A_NUMBER = -1
_TRACK = np.frombuffer(b"track", np.uint8)


@inline
def is_blank(byte: int) -> bool:
    return (byte == TAB) | (byte == SPACE) | (byte == RETURN)


@inline
def skip_blanks(text: np.ndarray, at: int) -> int:
    while is_blank(text[at]):
        at += 1
    return at


@inline
def field_end(text: np.ndarray, at: int) -> int:
    while text[at] > SPACE:
        at += 1
    return at


@inline
def next_line(text: np.ndarray, at: int) -> int:
    while text[at] != NEWLINE:
        at += 1
    return at + 1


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
    while 48 <= text[at] <= 57:
        value = value * 10 + (text[at] - 48)
        at += 1
    return (value if 0 < at - start <= 18 else NOT_A_NUMBER), at


@inline
def number_field(text: np.ndarray, at: int) -> tuple[int, int]:
    """The field's value, or `NOT_A_NUMBER`, and the start of the following field."""
    value, at = whole_number(text, at)
    return value, skip_blanks(text, at)


@inline
def field_hash(text: np.ndarray, at: int) -> tuple[int, int]:
    """A 64-bit hash (FNV-1a) of the field, and its end."""
    value = -3750763034362895579
    while text[at] > SPACE:
        value = (value ^ text[at]) * 1099511628211
        at += 1
    return value, at
