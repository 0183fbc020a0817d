"""Steps shared by the kernels that parse text. The text always ends with a newline, which stops them."""

import numpy as np

from distdeconv.accelerate import inline

TAB, NEWLINE, RETURN, SPACE, HASH = 9, 10, 13, 32, 35
NOT_A_NUMBER = -1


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
    start, value = at, 0
    while 48 <= text[at] <= 57:
        value = value * 10 + (text[at] - 48)
        at += 1
    if at == start or at - start > 18 or text[at] > SPACE:
        return NOT_A_NUMBER, at
    return value, at


@inline
def same_field(text: np.ndarray, at: int, other: int, length: int) -> bool:
    """Whether the field at `at` equals the one of `length` bytes at `other`."""
    for step in range(length):
        if text[at + step] != text[other + step]:
            return False
    return text[at + length] <= SPACE
