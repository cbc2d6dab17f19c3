"""Evaluation of a VLAE on test frames: losses, reconstructions, traversals and the projector."""

import json
import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from rewardsim_tf.core.files import write_text
from rewardsim_tf.evaluation.projector import Points, write_projector
from rewardsim_tf.runtime.local import RunBackend
from rewardsim_tf.saved_model.description import call_in_batches
from rewardsim_tf.vlae.config import NUM_LEVELS
from rewardsim_tf.vlae.frames import FrameDataset, load_frames
from rewardsim_tf.vlae.losses import LossEvaluator
from rewardsim_tf.vlae.run import VlaeRun
from rewardsim_tf.vlae.serving import VlaeSignatures

_NUM_RECONSTRUCTIONS, _NUM_TRAVERSAL_STEPS, _MAX_POINTS = 10, 7, 2000
_PANEL_INCHES = 1.3


def evaluate_run(run: VlaeRun, signatures: VlaeSignatures) -> dict[str, Any]:
    """Return the test losses of `run`, loaded as `signatures`, and write its evaluation files."""
    settings = run.settings()
    dataset, evaluator = load_frames(settings, "test"), LossEvaluator(signatures.model, settings)
    if dataset.classes != run.record().classes:
        raise run.make_mismatch_error(f"the classes in {settings.images} have changed")
    indices_by_class = {
        name: indices
        for label, name in enumerate(dataset.classes)
        if len(indices := np.flatnonzero(dataset.labels == label))
    }
    report = {
        "frames": len(dataset),
        **evaluator.evaluate(dataset, np.arange(len(dataset))),
        "by_class": {
            name: evaluator.evaluate(dataset, indices) for name, indices in indices_by_class.items()
        },
    }
    write_text(run.evaluation / "report.json", json.dumps(report, indent=2))
    plotter = _Plotter(RunBackend(signatures), dataset, settings.stack)
    rng, groups = np.random.default_rng(settings.seed), list(indices_by_class.values())
    examples = np.array(
        [rng.choice(groups[index % len(groups)]) for index in range(_NUM_RECONSTRUCTIONS)]
    )
    plotter.plot_reconstructions(examples).savefig(run.evaluation / "reconstructions.png", dpi=110)
    plotter.plot_traversals(examples[:2]).savefig(run.evaluation / "traversals.png", dpi=110)
    write_projector(run.tensorboard, plotter.make_projector_points())
    return report


class _Plotter:
    def __init__(self, backend: RunBackend, dataset: FrameDataset, stack: int) -> None:
        self._backend, self._dataset, self._stack = backend, dataset, stack

    def plot_reconstructions(self, indices: np.ndarray) -> Figure:
        images = [self._dataset.images[indices], self._decode(self._encode(indices), indices)]
        return _plot_grid(images, ["input", "reconstruction"], self._get_class_names(indices))

    def plot_traversals(self, indices: np.ndarray) -> Figure:
        """Vary one ladder level at a time, along the first principal component of its class."""
        images, row_names = [], []
        labels, offsets = self._dataset.labels, np.linspace(-2, 2, _NUM_TRAVERSAL_STEPS)
        for index in indices:
            class_indices = np.flatnonzero(labels == labels[index])[:_MAX_POINTS]
            class_latents = self._encode(class_indices).reshape(len(class_indices), NUM_LEVELS, -1)
            latent = self._encode(index[None]).reshape(1, NUM_LEVELS, -1)
            for level in range(NUM_LEVELS):
                centered = class_latents[:, level] - class_latents[:, level].mean(axis=0)
                _, singular_values, components = np.linalg.svd(centered, full_matrices=False)
                deviation = singular_values[0] / len(class_indices) ** 0.5
                latents = latent.repeat(len(offsets), axis=0)
                latents[:, level] += offsets[:, None] * deviation * components[0]
                latents = latents.reshape(len(offsets), -1)
                images.append(self._decode(latents, index.repeat(len(offsets))))
                row_names.append(f"level {level + 1}")
        return _plot_grid(images, row_names, [f"{offset:+.1f} deviations" for offset in offsets])

    def make_projector_points(self) -> list[Points]:
        frame_count = len(self._dataset)
        indices = np.arange(0, frame_count, math.ceil(frame_count / _MAX_POINTS))
        class_names = self._get_class_names(indices)
        metadata: dict[str, list[Any]] = {"class": class_names, "frame": indices.tolist()}
        latents = {"all": self._encode(indices)}
        for level, level_latents in enumerate(np.split(latents["all"], NUM_LEVELS, axis=1)):
            latents[f"level {level + 1}"] = level_latents
        sprites = _convert_to_rgb(self._dataset.images[indices])
        return [Points(name, vectors, metadata, sprites) for name, vectors in latents.items()]

    def _get_class_names(self, indices: np.ndarray) -> list[str]:
        return [self._dataset.classes[label] for label in self._dataset.labels[indices]]

    def _encode(self, indices: np.ndarray) -> np.ndarray:
        batch = self._dataset.get_batch(indices, self._stack)
        frames = batch["frames"] if self._stack > 1 else batch["frames"][:, 0]
        inputs = {"frames": frames, "label": batch["label"]}
        return call_in_batches(self._backend, "encode", inputs)["latent"]

    def _decode(self, latents: np.ndarray, indices: np.ndarray) -> np.ndarray:
        inputs = {"latent": latents, "label": self._dataset.labels[indices]}
        frames = self._backend.call("decode", inputs)["frames"]
        return frames[:, -1] if self._stack > 1 else frames


def _convert_to_rgb(images: np.ndarray) -> np.ndarray:
    return images.repeat(3 // images.shape[-1], axis=-1)


def _plot_grid(images: list[np.ndarray], row_names: list[str], column_names: list[str]) -> Figure:
    size = _PANEL_INCHES * len(column_names) + 0.3, _PANEL_INCHES * len(row_names) + 0.3
    figure = Figure(size, layout="constrained")
    panels = figure.subplots(len(row_names), len(column_names), squeeze=False)
    for (row, column), panel in np.ndenumerate(panels):
        panel.imshow(_convert_to_rgb(images[row][column]), interpolation="nearest")
        panel.set(xticks=[], yticks=[], ylabel=None if column else row_names[row])
        # Class names are user text, in which a dollar sign must not start a formula.
        panel.set_title("" if row else column_names[column][:18], size="small", parse_math=False)
    return figure
