"""Refuse an unsupported Python with the reason, and list the packages. setup.cfg has the rest."""

import sys

from setuptools import find_packages, setup

if sys.version_info[:2] != (3, 14):
    sys.exit(
        f"rewardsim-tf requires Python 3.14, got {sys.version.split()[0]}. TensorFlow has no build "
        "for a later Python, and the source uses the syntax of 3.14. Run `make install`, which "
        "creates .venv with Python 3.14, or `uv venv --python 3.14`."
    )

setup(packages=[*find_packages(include=["rewardsim_tf*"]), "rewardsim_tf.configs"])
