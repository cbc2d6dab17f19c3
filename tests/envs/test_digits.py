import gzip

import numpy as np
import pytest
import tensorflow_datasets as tfds

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.envs.digits import load_digits


def write_idx_directory(directory, classes=10):
    for prefix, brightness in (("train", 0), ("t10k", 100)):
        labels = np.arange(20, dtype=np.uint8) % classes
        images = np.broadcast_to(labels[:, None, None] + brightness, (20, 28, 28))
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            (directory / f"{prefix}-{name}-ubyte.gz").write_bytes(
                gzip.compress(header + array.tobytes())
            )
    return str(directory)


def test_train_and_test_images_are_disjoint():
    train, test = (
        {image.tobytes() for images in load_digits("sample", split) for image in images}
        for split in ("train", "test")
    )
    assert (len(train), len(test), train & test) == (4000, 1000, set())


def test_idx_files_are_read_by_split(tmp_path):
    directory = write_idx_directory(tmp_path)
    assert load_digits(directory, "train")[7].tolist() == np.full((2, 28, 28), 7).tolist()
    assert load_digits(directory, "test")[7].max() == 107


def test_tfds_color_images_are_converted_to_grayscale_cells(tmp_path, monkeypatch):
    class TenShades(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "image": tfds.features.Image(),
                "label": tfds.features.ClassLabel(num_classes=10),
            }
            return self.dataset_info_from_configs(
                features=tfds.features.FeaturesDict(features), supervised_keys=("image", "label")
            )

        def _split_generators(self, _):
            return {"train": self._generate_examples(0), "test": self._generate_examples(100)}

        def _generate_examples(self, brightness):
            for label in range(10):
                yield (
                    label,
                    {"image": np.full((32, 32, 3), label + brightness, np.uint8), "label": label},
                )

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    TenShades().download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    assert load_digits("tfds:ten_shades", "test")[3].tolist() == np.full((1, 28, 28), 103).tolist()


def test_invalid_sources_are_rejected(tmp_path):
    with pytest.raises(RewardSimError, match="No digits at"):
        load_digits("nowhere", "train")
    with pytest.raises(RewardSimError, match="no train-images"):
        load_digits(str(tmp_path), "train")
    with pytest.raises(RewardSimError, match="have 4 classes"):
        load_digits(write_idx_directory(tmp_path, classes=4), "train")
    file = tmp_path / "t10k-images-idx3-ubyte.gz"
    file.write_bytes(file.read_bytes()[:40])
    with pytest.raises(RewardSimError, match="not a complete IDX file"):
        load_digits(str(tmp_path), "test")
