"""Base classes and value types of all settings."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

MAX_SEED = 2**31 - 1

Count = Annotated[int, Field(gt=0, strict=True)]
Units = Annotated[int, Field(gt=0, le=4096, strict=True)]
Positive = Annotated[float, Field(gt=0, strict=True)]
Weight = Annotated[float, Field(ge=0, strict=True)]
Fraction = Annotated[Weight, Field(le=1)]
Seed = Annotated[int, Field(ge=0, le=MAX_SEED, strict=True)]

_MAX_EXACT_INTEGER = 2**53


class Section(BaseModel):
    """An immutable group of settings. Unknown names are errors."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        # So that a default has the same type as that value read from a file: 512.0, not 512.
        validate_default=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _normalize_value(cls, value: Any, info: ValidationInfo) -> Any:
        """Accept lossless alternative forms: NumPy scalars, `1e5` for an integer, empty blocks."""
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and value.is_integer() and abs(value) < _MAX_EXACT_INTEGER:
            return int(value)
        if value is None and info.field_name:
            # A YAML block whose lines are all commented out parses as None.
            default = cls.model_fields[info.field_name].default
            if isinstance(default, Section) or default in ({}, []):
                return default
        return value


class RunSettings(Section):
    """The settings of a training command.

    Attributes:
        PRESETS: the subdirectory of `configs` that holds the presets.
        REMOVED_SETTINGS: by the dotted name of a setting or section that no longer exists, a
            sentence that says what replaces it. Passing one is an error with that sentence, and
            it is dropped from the settings of a stored run.
    """

    PRESETS: ClassVar[str] = "."
    REMOVED_SETTINGS: ClassVar[Mapping[str, str]] = {}
