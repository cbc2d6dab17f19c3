"""Writing latents for TensorBoard's embedding projector."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from tensorboard.plugins import projector

_MAX_SPRITE_SIDE = 64


@dataclass(frozen=True)
class Points:
    """One embedding of the projector.

    Attributes:
        latents: `[n, D]`.
        metadata: two or more columns `[n]` by name. The projector reads a file's first line as a
            header only if it has a tab.
        images: uint8 `[n, H, W, 3]`, or None for no sprites.
    """

    name: str
    latents: np.ndarray
    metadata: Mapping[str, Sequence[object]]
    images: np.ndarray | None


def write_projector(log_directory: Path, embeddings: Iterable[Points]) -> None:
    """Write `embeddings` into `log_directory`, which TensorBoard reads if it has an event file."""
    (log_directory / "projector").mkdir(parents=True, exist_ok=True)
    config = projector.ProjectorConfig()
    for points in embeddings:
        stem = f"projector/{points.name.replace(' ', '-')}"
        embedding = config.embeddings.add(
            tensor_name=points.name,
            tensor_path=f"{stem}-latents.tsv",
            metadata_path=f"{stem}-labels.tsv",
        )
        np.savetxt(log_directory / embedding.tensor_path, points.latents, "%.4g", delimiter="\t")
        rows = [points.metadata, *zip(*points.metadata.values(), strict=True)]
        lines = ("\t".join(" ".join(str(cell).split()) for cell in row) + "\n" for row in rows)
        (log_directory / embedding.metadata_path).write_text("".join(lines), encoding="utf-8")
        if (images := points.images) is not None:
            side = min(max(images.shape[1:3]), _MAX_SPRITE_SIDE)
            embedding.sprite.image_path = f"{stem}-sprites.png"
            embedding.sprite.single_image_dim.extend([side, side])
            sheet = _build_sprite_sheet(images, side)
            sheet.save(log_directory / embedding.sprite.image_path, compress_level=1)
    projector.visualize_embeddings(str(log_directory), config)


def _build_sprite_sheet(images: np.ndarray, side: int) -> Image.Image:
    num_columns = math.ceil(math.sqrt(len(images)))
    sheet = Image.new("RGB", (num_columns * side, num_columns * side))
    for index, image in enumerate(images):
        sprite = ImageOps.pad(Image.fromarray(image), (side, side), Image.Resampling.BILINEAR)
        row, column = divmod(index, num_columns)
        sheet.paste(sprite, (column * side, row * side))
    return sheet
