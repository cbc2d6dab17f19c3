"""From the cells of a table to `Columns`, with one schema for all of its chunks and files."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.spec import ROOT_LEAF_NAME, format_choices
from rewardsim_tf.datasets import cells as parsers
from rewardsim_tf.datasets.cells import CellError, CellType, TableChunk, is_text
from rewardsim_tf.datasets.fields import (
    FEATURE,
    NEXT,
    Roles,
    assign_roles,
    get_leaf_keys,
    normalize_column_name,
)
from rewardsim_tf.datasets.locations import RowSource, quote_text
from rewardsim_tf.datasets.log import ReaderOptions
from rewardsim_tf.datasets.parquet_reader import PARQUET_SUFFIXES
from rewardsim_tf.datasets.rows import FLAG_ROLES, KEY_ROLES, SCALAR_ROLES, Columns, hash_keys

_DECIMAL_MARKS = {"point": ".", "comma": ","}

log = logging.getLogger(__name__)


class TableConverter:
    """Converts chunks with the roles and cell types of `first_chunk`, which is of `files[0]`.

    Attributes:
        observation_columns: the names of the observation's columns, in order.
        source: locates the rows that `convert` returns.
    """

    def __init__(self, files: Sequence[Path], first_chunk: TableChunk, options: ReaderOptions):
        self._files, self._options = files, options
        self._file_index = -1
        self._decimal_mark: str | None = None
        self._last_keys: dict[str, pa.Array] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        cells = dict(first_chunk.columns)
        self._types = {name: parsers.infer_cell_type(column) for name, column in cells.items()}
        roles = self._assign_roles(cells)
        self.observation_columns = [roles[key][0] for key in get_leaf_keys(roles, ROOT_LEAF_NAME)]
        self._roles = self._merge_scalar_leaves(roles)
        self.source = RowSource(self._locate_row, self._roles, "column")
        used = {name for names in roles.values() for name in names}
        log.info("Observation columns: %s", format_choices(self.observation_columns))
        if unused := [name for name in cells if name not in used]:
            log.info("Columns not used: %s", format_choices(unused))

    def convert(self, chunk: TableChunk, file_index: int) -> Columns:
        """Return the rows of `chunk`, which follows the previous one or starts `file_index`."""
        if file_index != self._file_index:
            self._file_index, self._last_keys = file_index, {}
            self._decimal_mark = _DECIMAL_MARKS.get(self._options.settings.decimal)
        cells = self._match_columns(chunk)
        if self._decimal_mark is None:
            self._decimal_mark = "." if chunk.separator == "," else self._infer_decimal_mark(cells)
        columns = {"file": np.full(len(chunk.rows), file_index, np.int32), "row": chunk.rows}
        for key, names in self._roles.items():
            parts = []
            for name in names:
                try:
                    parts.append(self._parse_column(key, name, cells[name], chunk.separator))
                except CellError as error:
                    location = self._locate_row(file_index, chunk.rows[error.index])
                    raise RewardSimError(
                        f"{location}, column {quote_text(name)}: expected {error.expected}, got "
                        f"{quote_text(cells[name][error.index])}. {error.hint}".strip()
                    ) from None
            columns[key] = self._join_parts(key, parts)
        return columns

    def _locate_row(self, file_index: int, row: int) -> str:
        file = self._files[file_index]
        return f"{file}, {'row' if file.suffix.lower() in PARQUET_SUFFIXES else 'line'} {row}"

    def _assign_roles(self, cells: dict[str, pa.Array]) -> Roles:
        options, origin = self._options, str(self._files[0])
        by_key = {normalize_column_name(name): name for name in cells}
        text_names = []
        for query in options.settings.text_columns:
            if normalize_column_name(query) not in by_key:
                raise RewardSimError(
                    f"data.text_columns has {query!r}, which is none of the columns of {origin} "
                    f"({format_choices(list(cells))})."
                )
            text_names.append(by_key[normalize_column_name(query)])
        # Unlike other text, these columns can be part of an observation that is not named.
        cell_types = self._types | dict.fromkeys(text_names, "list")
        roles = assign_roles(
            list(cells),
            options.fields,
            origin,
            cell_types=cell_types,
            column_order=options.column_order,
        )
        for name in roles["action"] if len(roles["action"]) == 1 else ():
            self._types[name] = parsers.infer_cell_type(cells[name], is_action=True)
        self._types.update(dict.fromkeys(text_names, "text"))
        leaves, next_leaves = (get_leaf_keys(roles, role) for role in (ROOT_LEAF_NAME, NEXT))
        if len(leaves) == len(next_leaves):
            for key, next_key in zip(leaves, next_leaves, strict=True):
                self._types[roles[next_key][0]] = self._types[roles[key][0]]
        return roles

    def _merge_scalar_leaves(self, roles: Roles) -> Roles:
        """Make one vector of the scalar columns of an observation that have no dotted name."""
        merged = dict(roles)
        for role in (ROOT_LEAF_NAME, NEXT):
            keys = get_leaf_keys(roles, role)
            scalar_keys = [
                key
                for key in keys
                if self._types[roles[key][0]] in ("number", "boolean", "empty")
                and not re.search(r"[./]\D", roles[key][0])
            ]
            if names := [merged.pop(key)[0] for key in scalar_keys]:
                merged[role if len(keys) == len(names) else f"{role}.values"] = names
        return merged

    def _match_columns(self, chunk: TableChunk) -> dict[str, pa.Array]:
        """Return the cells of every column that has a role, by its name in the first file."""
        file = self._files[self._file_index]
        by_key = {normalize_column_name(name): column for name, column in chunk.columns}
        if len(by_key) < len(chunk.columns):
            ((key, _),) = Counter(normalize_column_name(n) for n, _ in chunk.columns).most_common(1)
            raise RewardSimError(f"{file} has two columns named {key!r}. Rename or remove one.")
        cells = {}
        for name in (name for names in self._roles.values() for name in names):
            if normalize_column_name(name) not in by_key:
                raise RewardSimError(
                    f"{file} lacks the column {name!r}, which {self._files[0]} has. All tables "
                    "must have the same columns."
                )
            cells[name] = by_key[normalize_column_name(name)]
        return cells

    def _infer_decimal_mark(self, cells: dict[str, pa.Array]) -> str | None:
        return parsers.infer_decimal_mark(
            cells[name]
            for key, names in self._roles.items()
            for name in names
            if key not in KEY_ROLES and self._types[name] in ("number", "empty")
        )

    def _parse_column(self, key: str, name: str, cells: pa.Array, separator: str) -> np.ndarray:
        if key in KEY_ROLES:
            return self._hash_key_column(name, cells)
        cell_type: CellType = self._types[name]
        is_feature = key.startswith(FEATURE)
        if key in SCALAR_ROLES or key == "action_mask" or is_feature:
            cell_type = "number" if cell_type in ("text", "image") else cell_type
        if cell_type == "text":
            return parsers.parse_names(cells)
        if cell_type == "image":
            return np.array([cell or "" for cell in cells.to_pylist()], object)
        if is_text(cells) and key in FLAG_ROLES:
            return parsers.parse_flags(cells)
        if is_text(cells) and (key == "action" or is_feature):
            is_missing = pc.is_in(pc.utf8_lower(cells), pa.array(parsers.MISSING_VALUES))
            cells = pc.if_else(is_missing, None, cells)
        if cells.null_count == len(cells):
            values = np.full((len(cells), *self._shapes.get(name, ())), np.nan)
        elif not is_text(cells):
            values = parsers.convert_typed_cells(cells)
        elif cell_type == "list":
            values = parsers.parse_lists(cells)
            values = values.reshape(len(cells), -1) if self._options.is_format_1 else values
        elif cell_type == "boolean":
            values = parsers.parse_booleans(cells)
        else:
            values = self._parse_numbers(cells, separator)
        first_index = int(np.argmax(cells.is_valid()))
        if key in SCALAR_ROLES and values.size != len(values):
            raise CellError(first_index, "one number")
        if values.shape[1:] != self._shapes.setdefault(name, values.shape[1:]):
            raise CellError(first_index, f"shape {self._shapes[name]}, as in earlier rows")
        return np.nan_to_num(values) if key in FLAG_ROLES else values

    def _parse_numbers(self, cells: pa.Array, separator: str) -> np.ndarray:
        if self._decimal_mark is None and separator == ";":
            # Semicolons imply a decimal comma, unless the numbers show otherwise.
            parsers.check_points_are_unambiguous(cells)
        return parsers.parse_numbers(
            cells, self._decimal_mark or ("," if separator == ";" else ".")
        )

    def _hash_key_column(self, name: str, cells: pa.Array) -> np.ndarray:
        # A spreadsheet's merged cells name an episode on its first row only.
        previous = self._last_keys.get(name, pa.array([""], pa.large_string()))
        text = pc.fill_null_forward(pa.concat_arrays([previous, cells.cast(pa.large_string())]))
        self._last_keys[name] = text[-1:]
        encoded = text[1:].dictionary_encode()
        labels = pc.replace_substring_regex(encoded.dictionary, r"^(\d+)[.,]0$", r"\1")
        return hash_keys([labels.to_numpy(zero_copy_only=False)])[encoded.indices.to_numpy()]

    def _join_parts(self, key: str, parts: list[np.ndarray]) -> np.ndarray:
        if key in KEY_ROLES:
            return hash_keys(parts)
        values = parts[0] if len(parts) == 1 else np.column_stack(parts)
        is_leaf = key.partition(".")[0] in (ROOT_LEAF_NAME, NEXT)
        if self._options.is_format_1 and is_leaf and values.dtype == np.float64:
            is_integer = (np.abs(values) < 2**53).all() and not (values % 1).any()
            return values.astype(np.int64) if is_integer else values
        return values
