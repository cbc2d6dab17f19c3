"""Locations in a dataset's files, and error messages that name them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from rewardsim_tf.core.errors import RewardSimError, wrap_errors

CORRUPT_FILE_HINT = "The file may be incomplete or corrupt; restore or remove it."
_MAX_QUOTED_LENGTH = 60


@dataclass(frozen=True)
class RowSource:
    """The origin of some rows.

    Attributes:
        locate: from a row's values of `file` and `row` to text such as `log.csv, line 212`.
        field_names: by role or leaf, the fields of the file that it was read from.
        field_noun: what the format calls a field.
    """

    locate: Callable[[int, int], str]
    field_names: Mapping[str, Sequence[str]]
    field_noun: str = "field"

    def locate_row(self, columns: Mapping[str, np.ndarray], index: int) -> str:
        """Return the location of row `index` of `columns`."""
        return self.locate(int(columns["file"][index]), int(columns["row"][index]))

    def describe_field(self, key: str, element_index: int = 0) -> str:
        """Return text such as `column "speed"`, for a flat element index of role or leaf `key`."""
        names = self.field_names.get(key, [key])
        return f"{self.field_noun} {quote_text(names[min(element_index, len(names) - 1)])}"

    def check_values(
        self,
        columns: Mapping[str, np.ndarray],
        key: str,
        is_valid: np.ndarray,
        expected: str,
        row_mask: np.ndarray | None = None,
    ) -> None:
        """Raise an error that names the first invalid value of `columns[key]`.

        Args:
            is_valid: of the shape of `columns[key]`, `[rows, ...]`.
            expected: describes the valid values.
            row_mask: `[rows]`, the rows to check. By default, all.
        """
        is_invalid = ~is_valid.reshape(len(is_valid), -1)
        if row_mask is not None:
            is_invalid &= row_mask[:, None]
        if is_invalid.any():
            index, element_index = divmod(int(is_invalid.argmax()), is_invalid.shape[1])
            value = np.ravel(columns[key][index])[element_index].item()
            actual = "a blank or NaN" if value == "" or value != value else quote_text(value)
            raise RewardSimError(
                f"{self.locate_row(columns, index)}, {self.describe_field(key, element_index)}: "
                f"expected {expected}, got {actual}."
            )


def escape_text(text: object) -> str:
    """Return `text` with its control characters escaped, so that a terminal only displays them."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def quote_text(value: object) -> str:
    """Return a name or value from a file in double quotes, escaped and abbreviated."""
    text = str(value)
    suffix = "..." if len(text) > _MAX_QUOTED_LENGTH else ""
    return f'"{escape_text(text[:_MAX_QUOTED_LENGTH])}{suffix}"'


@contextmanager
def wrap_read_errors(origin: object) -> Iterator[None]:
    """Report a library's exception as a read error of `origin`, and escape every message."""
    try:
        with wrap_errors(f"{origin} can't be read", CORRUPT_FILE_HINT):
            yield
    except RewardSimError as error:
        error.args = (escape_text(error),)
        raise
