"""CSV files as chunks of text cells, tokenized by pandas."""

import codecs
import csv
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.datasets.cells import TableChunk
from rewardsim_tf.datasets.fields import find_role_fields
from rewardsim_tf.datasets.locations import quote_text
from rewardsim_tf.datasets.log import ReaderOptions

_SEPARATORS = ",;\t| "
_MAX_HEADER_LINE = 50
# With fewer full rows, short ones are taken to omit trailing blank cells.
_MIN_FULL_FRACTION = 0.9
_MAX_LINE_LENGTH = 16_000_000
_CHUNK_CELLS, _CHUNK_CHARACTERS = 500_000, 8_000_000

# Decodes the bytes that are not valid UTF-8 as Windows-1252.
codecs.register_error(
    "rewardsim_tf.cp1252",
    lambda error: (error.object[error.start : error.end].decode("cp1252", "replace"), error.end),  # type: ignore[union-attr]
)


def read_csv_chunks(file: Path, options: ReaderOptions) -> Iterator[TableChunk]:
    """Yield the non-empty rows of `file`, with their line numbers. A blank cell is null."""
    encoding = options.settings.encoding
    with _open_text(file, encoding) as stream, _open_text(file, encoding) as second_stream:
        numbered_lines = enumerate(second_stream, 1)
        lines = [stream.readline(_MAX_LINE_LENGTH) for _ in range(_MAX_HEADER_LINE)]
        header_index, separator, names = _find_header(lines, file, options)
        stream.seek(0)
        for _ in range(header_index):
            stream.readline()
        line_length = max(map(len, lines[header_index + 1 :]), default=0) + 1
        # The extra column receives the first cell beyond the header's. The header is row 0.
        frames = pd.read_csv(
            stream,
            sep=separator,
            names=range(len(names) + 1),
            index_col=False,
            dtype=str,
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            chunksize=max(min(_CHUNK_CELLS // len(names), _CHUNK_CHARACTERS // line_length), 100),
        )
        first_line = header_index + 1
        try:
            for frame in frames:
                columns = [pa.chunked_array(frame[key]).combine_chunks() for key in frame]
                line_numbers = _number_lines(columns, first_line, separator, file)
                if first_line == header_index + 1:
                    columns, line_numbers = [column[1:] for column in columns], line_numbers[1:]
                first_line = int(line_numbers[-1])
                _check_cell_counts(columns[:-1], line_numbers, numbered_lines, separator, file)
                chunk = _clean_rows(columns, names, line_numbers[:-1], separator, file)
                if len(chunk.rows):
                    yield chunk
        except pd.errors.ParserError as error:
            # The parser counts rows from the header: from 1 as "line", and from 0 as "row".
            if not (match := re.search(r"(line|row) (\d+)", str(error))):
                raise
            line = header_index + int(match[2]) + (match[1] == "row")
            cause = f"expected {len(names)} cells, as in the header, got more"
            cause = cause if match[1] == "line" else "a quote is opened and never closed"
            raise RewardSimError(f"{file}, line {line}: {cause}.") from error


def _open_text(file: Path, encoding: str | None) -> TextIO:
    if encoding:
        try:
            return file.open(encoding=encoding)
        except LookupError:
            raise RewardSimError(
                f"data.encoding must be a Python codec such as shift_jis, got {encoding!r}."
            ) from None
    with file.open("rb") as stream:
        encoding = json.detect_encoding(stream.read(4))
    return file.open(encoding=encoding, errors="rewardsim_tf.cp1252")


def _find_header(
    lines: list[str], file: Path, options: ReaderOptions
) -> tuple[int, str, list[str]]:
    """Return the index, separator and cells of the line that names an action and an outcome."""
    candidates = []
    for separator in _SEPARATORS:
        for index, line in enumerate(lines):
            # `numpy.savetxt` writes the header as a comment.
            text = re.sub(r"^# +", "", line)
            try:
                cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
            except csv.Error:
                # With another separator than its own, a long line exceeds the limit of a cell.
                continue
            if len(cells) < 3 or not any(cell.strip()[:1].isalpha() for cell in cells):
                continue
            names = [cell.strip().lstrip("\ufeff# ") for cell in cells]
            if find_role_fields(names, options.fields, "action"):
                has_outcome = any(
                    find_role_fields(names, options.fields, role)
                    for role in ("reward", "terminated", "done", "success")
                )
                # A title that lists column names has fewer cells, or separates words by spaces.
                rank = (has_outcome, separator != " ", sum(map(bool, names)), -index)
                candidates.append((rank, index, separator, names))
    if not candidates:
        first_line = next((line.strip() for line in lines if line.strip()), None)
        if first_line is None:
            raise RewardSimError(f"{file} is empty: it has no header and no rows.")
        raise RewardSimError(
            f"{file} has no header with an action column in lines 1 to {_MAX_HEADER_LINE}; it "
            f"starts with {quote_text(first_line)}. Add a header, or name the column with "
            "--set data.fields.action=NAME."
        )
    return max(candidates)[1:]


def _number_lines(
    columns: list[pa.Array], first_line: int, separator: str, file: Path
) -> np.ndarray:
    """Return `[rows + 1]`: the line on which each row starts, and then the next line."""
    multiline = [column for column in columns if b"\n" in bytes(column.buffers()[2] or b"")]
    line_counts = np.ones(len(columns[0]), np.int64)
    for column in multiline:
        line_counts += pc.count_substring(column, "\n").to_numpy()
    line_numbers = first_line + np.append(0, np.cumsum(line_counts))
    # A stray quote would silently merge all rows up to the next quote into one cell.
    whole_row = rf"^[^\[(].*\n([^{separator}]*[{separator}]){{{min(len(columns) - 2, 100)}}}"
    for column in multiline:
        if (index := pc.index(pc.match_substring_regex(column, whole_row), True).as_py()) >= 0:
            raise RewardSimError(
                f"{file}, line {line_numbers[index]}: the quoted cell {quote_text(column[index])} "
                "contains other rows, so its quote is probably not closed."
            )
    return line_numbers


def _check_cell_counts(
    columns: list[pa.Array],
    line_numbers: np.ndarray,
    numbered_lines: Iterator[tuple[int, str]],
    separator: str,
    file: Path,
) -> None:
    """Refuse a row that lacks one cell where most rows are full, since its cells may be shifted.

    pandas pads a short row with blanks, so the line itself is read to tell the two apart.
    """
    *leading, has_last = (pc.binary_length(column).to_numpy() > 0 for column in columns)
    has_leading = np.all(leading, axis=0) & (np.diff(line_numbers) == 1)
    if (has_leading & has_last).sum() <= _MIN_FULL_FRACTION * has_leading.sum():
        return
    for line_number in line_numbers[:-1][has_leading & ~has_last]:
        line = next(text for number, text in numbered_lines if number == line_number)
        num_cells = len(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
        if num_cells < len(columns):
            raise RewardSimError(
                f"{file}, line {line_number}, column {len(columns)}: expected {len(columns)} "
                f"cells, as in the header, got {num_cells}. Write a separator for a blank cell."
            )


def _clean_rows(
    columns: list[pa.Array], names: list[str], line_numbers: np.ndarray, separator: str, file: Path
) -> TableChunk:
    """Trim the cells, and drop empty rows, repeated headers and columns that have no name."""
    *columns, overflow = (pc.utf8_trim(column, " \t\n\xa0\0\x1a\ufeff") for column in columns)
    if (index := pc.index(pc.not_equal(overflow, ""), True).as_py()) >= 0:
        raise RewardSimError(
            f"{file}, line {line_numbers[index]}, column {len(names) + 1}: the header has only "
            f"{len(names)} columns, got the extra cell {quote_text(overflow[index])}."
        )
    named = [(name, column) for name, column in zip(names, columns, strict=True) if name]
    has_value = [pc.binary_length(column).to_numpy() > 0 for _, column in named]
    is_header = [pc.equal(column, name) for name, column in named[-2:]]
    is_data = np.any(has_value, axis=0) & ~np.all(is_header, axis=0)
    cells = []
    for (name, column), is_filled in zip(named, has_value, strict=True):
        values = column if is_filled.all() else pc.if_else(is_filled, column, None)
        cells.append((name, values if is_data.all() else values.filter(is_data)))
    return TableChunk(cells, line_numbers[is_data], separator)
