import numpy as np
import pytest
from PIL import Image

import rewardsim_tf as rs
from rewardsim_tf.settings.loading import load_settings
from rewardsim_tf.vlae.config import VlaeSettings
from rewardsim_tf.vlae.frames import load_frames

SMALL = {"widths": [8, 8, 8, 8, 8], "latent": 3, "batch": 4, "lr": 1e-2}
COLORS = {"red $x$": (200, 0, 0), "sky": (0, 100, 250)}


@pytest.fixture
def images(tmp_path):
    for name, color in COLORS.items():
        directory = tmp_path / "images" / name
        (directory / "nested").mkdir(parents=True)
        for index, file in enumerate(["a.png", "B.PNG", "nested/c.bmp", "._a.png"]):
            Image.new("RGB", (30 + index, 200), color).save(directory / file)
        (directory / "notes.txt").write_text("not an image")
    return tmp_path / "images"


def test_image_directory_is_learned_evaluated_and_exported(images, tmp_path, cli):
    options = {"images": images, "out": tmp_path / "run", "settings": SMALL | {"steps": 150}}
    trained = rs.vlae.train(**options)
    assert "on 2 test frames" in cli("vlae evaluate run").stdout
    assert len(list(tmp_path.glob("run/evaluation/*.png"))) == 2
    assert "red $x$\t0" in (tmp_path / "run/tensorboard/projector/level-4-labels.tsv").read_text()
    exported = rs.vlae.load(rs.export(tmp_path / "run", tmp_path / "export"))
    for name, color in COLORS.items():
        frames = np.full((2, 50, 70, 3), color, np.uint8)
        latents = exported.encode(frames, name)
        np.testing.assert_allclose(latents, trained.encode(frames, name), atol=1e-4)
        assert np.abs(exported.decode(latents, name) - np.array(color)).mean() < 20
    assert exported.encode(frames).shape == (2, 12)
    with pytest.raises(rs.RewardSimError, match="Did you mean 'sky'"):
        exported.encode(frames, "skyy")
    Image.new("RGB", (9, 9)).save(images / "sky" / "z.png")
    with pytest.raises(rs.RewardSimError, match="trained on other images"):
        rs.vlae.train(**options)


def test_stacked_frames_supply_simulator_features(tmp_path):
    env_id = "RewardSim/Linear-v0"
    settings = SMALL | {"frames": 10, "stack": 3, "steps": 1, "coordinates": False}
    vlae = rs.vlae.train(env=env_id, out=tmp_path, settings=settings)
    overrides = {"env.id": env_id, "features.latent.vlae": str(tmp_path)}
    source = rs.vlae.load_feature_sources(load_settings(None, overrides))["latent"]
    frames = np.random.default_rng(0).integers(256, size=(6, 28, 28, 1), dtype=np.uint8)
    expected = vlae.encode(frames[[[0, 0, 1], [3, 4, 5]],])
    np.testing.assert_allclose(source({"observation": frames})[[1, 5]], expected, atol=1e-4)


def test_class_directory_may_be_symbolic_link(images, tmp_path):
    (tmp_path / "camera").mkdir()
    Image.new("L", (4000, 3000), 77).save(tmp_path / "camera" / "IMG_1.JPG")
    (images / "gray").symlink_to(tmp_path / "camera")
    dataset = load_frames(VlaeSettings(images=str(images)), "train")
    assert (dataset.classes, dataset.labels.tolist()) == (("gray", *COLORS), [0, 1, 1, 2, 2])
    assert (dataset.images[0] == 77).all()


def test_image_without_class_is_named(images):
    Image.new("RGB", (9, 9)).save(images / "unlabeled.png")
    with pytest.raises(rs.RewardSimError, match=r"unlabeled\.png has no class"):
        load_frames(VlaeSettings(images=str(images)), "train")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--set games=[Pong,Pung]", "'Pung'"),
        ("--env CartPole-v1", "uint8"),
        ("--images missing", "images must be a directory"),
        ("--images . --set stack=2", "'stack' must be 1 with 'images', got 2"),
        ("--set strides=[1,2]", "a 2 and then only 1s, got [1, 2]"),
    ],
)
def test_invalid_input_is_refused_without_writing(cli, tmp_path, arguments, message):
    result = cli(f"vlae train {arguments}")
    assert result.exit_code == 1
    assert message in result.stderr
    assert not list(tmp_path.iterdir())
