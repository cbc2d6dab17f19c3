"""Converting a table's cells to arrays, one column at a time, with Arrow's compute functions."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rewardsim_tf.core.images import IMAGE_SUFFIXES
from rewardsim_tf.core.spec import normalize_text

type CellType = Literal["number", "boolean", "list", "image", "text", "empty"]

MISSING_VALUES = ("nan", "n/a", "#n/a", "na", "<na>", "null", "none")
_TRUE_FLAGS = ("true", "t", "yes", "y", "x")
_FALSE_FLAGS = ("false", "f", "no", "n")
_MAX_NAME_LENGTH = 200
_SAMPLE_VALUES = 2000
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
_SCALAR_REPR = r"(?:np\.\w+|numpy\.\w+|array|tensor)\(([^()]*?)(?:,\s*(?:dtype|device)=[^()]*)?\)"
# A thousands separator and a decimal mark can't be told apart in such a number.
_AMBIGUOUS_NUMBER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_PLAIN_NUMBER = r"[-+\u2212]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|(np\.\w+|tensor|array)\([^\[(]*\)"
# It also matches numbers with a unit or in brackets, which are refused, not taken as text.
_NUMBER_LIKE = r"[-+\u2212$€£]{0,2}\d[\d.,'\s]*(\s[a-z/]{1,4}|[-%€$])?|\([\d.]+\)|[-+]?inf(inity)?"
_TEXT_PATTERNS: dict[CellType, re.Pattern[str]] = {
    "number": re.compile(f"{_PLAIN_NUMBER}|{_NUMBER_LIKE}"),
    "boolean": re.compile("true|false"),
    "list": re.compile(r"(?s)(array|tensor)?[\[({].*[\])}]"),
    "image": re.compile(f"(?s).*({'|'.join(map(re.escape, IMAGE_SUFFIXES))})"),
}


@dataclass(frozen=True)
class TableChunk:
    """Consecutive rows of a table.

    Attributes:
        columns: the name and the cells `[rows]` of each column. A blank cell is null.
        rows: `[rows]`, the line or row numbers in the file.
        separator: that of a CSV file.
    """

    columns: list[tuple[str, pa.Array]]
    rows: np.ndarray
    separator: str = ","


class CellError(ValueError):
    """The cell at `index` of a column is not what `expected` describes."""

    def __init__(self, index: int, expected: str, hint: str = "") -> None:
        super().__init__(f"expected {expected} in cell {index}")
        self.index, self.expected, self.hint = index, expected, hint


def is_text(cells: pa.Array) -> bool:
    """Return whether `cells` are strings."""
    return pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)


def infer_cell_type(cells: pa.Array, *, is_action: bool = False) -> CellType:
    """Return the type of most distinct values of `cells`. One name makes all actions names."""
    if cells.null_count == len(cells):
        return "empty"
    if pa.types.is_binary(cells.type) or pa.types.is_large_binary(cells.type):
        return "image"
    if pa.types.is_nested(cells.type) or isinstance(cells.type, pa.BaseExtensionType):
        return "list"
    if not is_text(cells):
        return "text" if pa.types.is_temporal(cells.type) else "number"
    distinct = cells.drop_null().unique()[: _SAMPLE_VALUES if is_action else 100].to_pylist()
    values = [value.lower() for value in distinct if value.lower() not in MISSING_VALUES]
    counts = Counter[CellType](map(_classify_text, values))
    if is_action and not (counts.keys() == {"boolean"} or all(map(_is_numeric_action, values))):
        return "text"
    return max(counts, key=lambda key: (counts[key], key == "number"), default="empty")


def infer_decimal_mark(columns: Iterable[pa.Array]) -> str | None:
    """Return the mark that most unambiguous fractions in the text `columns` have, if any."""
    counts = Counter[str]()
    for cells in columns:
        unambiguous = cells.filter(pc.invert(pc.match_substring_regex(cells, _AMBIGUOUS_NUMBER)))
        for mark in ".,":
            is_fraction = pc.match_substring_regex(unambiguous, rf"^[^{mark}]*[{mark}]\d+(e|E|$)")
            counts[mark] += is_fraction.true_count
    return max(counts, key=counts.__getitem__) if counts.total() else None


def check_points_are_unambiguous(cells: pa.Array) -> None:
    """Raise a `CellError` for a cell such as `1.250`, whose value depends on the decimal mark."""
    is_valid = pc.invert(pc.match_substring_regex(cells, _AMBIGUOUS_NUMBER.replace(",]", "]")))
    _check_cells(is_valid, "an unambiguous number", "Set data.decimal to point or comma.")


def parse_numbers(cells: pa.Array, decimal_mark: str = ".") -> np.ndarray:
    """Return text `cells` as `[rows]`: int64 if all are written as integers, else float64."""
    numbers = _cast_to_float(cells) if decimal_mark == "." else None
    if numbers is None:
        cells = pc.replace_substring_regex(cells, _SCALAR_REPR, r"\1")
        cells = pc.replace_substring(cells, "\u2212", "-")
        separator, mark = ("," if decimal_mark == "." else "."), re.escape(decimal_mark)
        separator_class = f"[{separator} \xa0\u202f]"
        is_grouped = pc.match_substring_regex(
            cells, rf"^[-+]?\d{{1,3}}({separator_class}\d{{3}})+{mark}\d+$"
        )
        ungrouped = pc.replace_substring_regex(cells, separator_class, "")
        cells = pc.replace_substring(pc.if_else(is_grouped, ungrouped, cells), separator, " ")
        cells = pc.replace_substring(cells, decimal_mark, ".")
        _check_cells(pc.match_substring_regex(cells, _NUMBER), "a number")
        numbers = _cast_to_float(cells)
        assert numbers is not None
    is_integer = (
        (np.abs(numbers) < 2**53).all()
        and (numbers == np.trunc(numbers)).all()
        and not pc.ascii_is_decimal(pc.ascii_ltrim(cells, "+-")).false_count
    )
    return numbers.astype(np.int64) if is_integer else numbers


def parse_booleans(cells: pa.Array) -> np.ndarray:
    """Return cells of `true` and `false` as `[rows]` bool, or as float64 with NaN for blanks."""
    lowercase = pc.utf8_lower(cells)
    _check_cells(pc.match_substring_regex(lowercase, "^(true|false)$"), "true or false")
    return convert_typed_cells(pc.equal(lowercase, "true"))


def parse_flags(cells: pa.Array) -> np.ndarray:
    """Return the text `cells` of a flag column as `[rows]` bool. A blank is false."""
    encoded = cells.fill_null("0").dictionary_encode()
    values = pc.utf8_lower(encoded.dictionary)
    is_true, is_false = (
        pc.match_substring_regex(values, rf"^\[?({'|'.join(words)}|{digit}([.,]0*)?(e\+?0+)?)\]?$")
        for words, digit in ((_TRUE_FLAGS, 1), ((*_FALSE_FLAGS, "nan"), 0))
    )
    _check_cells(pc.or_(is_true, is_false).take(encoded.indices), "true, false, 1 or 0")
    return convert_typed_cells(is_true.take(encoded.indices))


def parse_names(cells: pa.Array) -> np.ndarray:
    """Return `cells` as `[rows]` normalized strings. A blank is the empty string."""
    cells = cells.cast(pa.large_string()).fill_null("")
    # RLlib's packed arrays are pickles, compressed with LZ4 and encoded in Base64.
    _check_cells(
        pc.invert(pc.starts_with(cells, "BCJNG")),
        "a number or a name, not a pickled array",
        "In RLlib, record with output_compress_columns=[].",
    )
    is_short = pc.less_equal(pc.utf8_length(cells), _MAX_NAME_LENGTH)
    _check_cells(is_short, f"a name of at most {_MAX_NAME_LENGTH} characters")
    encoded = cells.dictionary_encode()
    names = np.array([normalize_text(name) for name in encoded.dictionary.to_pylist()], str)
    return names[encoded.indices.to_numpy()]


def parse_lists(cells: pa.Array) -> np.ndarray:
    """Return cells such as `[[1, 2], [3, 4]]` or `(3, 1, False)` as `[rows, ...]` numbers."""
    expected = "a list of numbers, with the same shape in every row"
    text = cells.drop_null()
    indices = np.flatnonzero(cells.is_valid())
    for pattern, replacement in (
        (_SCALAR_REPR, r"\1"),
        (r"(np\.)?[Tt]rue_?", "1"),
        (r"(np\.)?[Ff]alse_?", "0"),
        (r"\(", "["),
        (r"\)", "]"),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    # A skeleton such as `[[00][00]]` has one digit per element. It is equal for equal shapes.
    skeletons = pc.replace_substring_regex(text, r"[^\[\],;\s]+", "0")
    is_malformed = pc.match_substring_regex(skeletons, r"(?s)[\[,;]\s*[,;]|,.*;|;.*,|^[^\[]")
    skeletons = pc.replace_substring_regex(skeletons, r"[,;\s]+", "")
    try:
        _check_cells(pc.and_not(pc.equal(skeletons, skeletons[0]), is_malformed), expected)
        try:
            shape = np.shape(json.loads(re.sub(r"(?<=[0\]])(?=[0\[])", ",", skeletons[0].as_py())))
        except ValueError, RecursionError:
            raise CellError(0, expected) from None
        elements = pc.utf8_trim_whitespace(pc.replace_substring_regex(text, r"[\[\],;]+", " "))
        try:
            values = parse_numbers(pc.utf8_split_whitespace(elements).flatten())
        except CellError as error:
            raise CellError(error.index // max(np.prod(shape), 1), expected) from None
    except CellError as error:
        raise CellError(int(indices[error.index]), expected) from None
    return _scatter_rows(values.reshape(len(text), *shape), cells)


def convert_typed_cells(cells: pa.Array) -> np.ndarray:
    """Return numbers, or nested lists of them, as `[rows, ...]`. A null is NaN."""
    if isinstance(cells.type, pa.FixedShapeTensorType):
        return convert_typed_cells(cells.storage).reshape(len(cells), *cells.type.shape)
    if isinstance(cells.type, pa.BaseExtensionType):
        return convert_typed_cells(cells.storage)
    if pa.types.is_nested(cells.type):
        lengths = pc.list_value_length(cells)
        length = lengths.drop_null()[0].as_py()
        _check_cells(pc.equal(lengths, length), f"a list of length {length}, as in earlier rows")
        try:
            values = convert_typed_cells(cells.flatten())
        except CellError as error:
            index = np.flatnonzero(cells.is_valid())[error.index // length]
            raise CellError(int(index), error.expected) from None
        return _scatter_rows(values.reshape(-1, length, *values.shape[1:]), cells)
    if pa.types.is_decimal(cells.type) or (pa.types.is_boolean(cells.type) and cells.null_count):
        cells = cells.cast(pa.float64())
    values = cells.to_numpy(zero_copy_only=False)
    if values.dtype.kind not in "biuf":
        raise CellError(0, "numbers")
    return values


def _classify_text(value: str) -> CellType:
    matches = (key for key, pattern in _TEXT_PATTERNS.items() if pattern.fullmatch(value))
    return next(matches, "text")


def _is_numeric_action(value: str) -> bool:
    return bool(re.fullmatch(rf"(?s){_PLAIN_NUMBER}|(array\(|tensor\()?\[.*", value))


def _cast_to_float(cells: pa.Array) -> np.ndarray | None:
    try:
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def _check_cells(is_valid: pa.Array, expected: str, hint: str = "") -> None:
    """Raise a `CellError` for the first false value of `is_valid`. A null is valid."""
    if is_valid.false_count:
        raise CellError(pc.index(is_valid, False).as_py(), expected, hint)


def _scatter_rows(values: np.ndarray, cells: pa.Array) -> np.ndarray:
    """Return `values`, which are those of the non-null `cells`, with NaN rows for the others."""
    if not cells.null_count:
        return values
    rows = np.full((len(cells), *values.shape[1:]), np.nan, np.result_type(values, np.float32))
    rows[np.asarray(cells.is_valid())] = values
    return rows
