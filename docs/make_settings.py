"""Print docs/settings.md from the config.py files. A test fails when the page is stale."""

import json
import typing

from rewardsim_tf.rainbow.config import RainbowSettings
from rewardsim_tf.settings.base import Section
from rewardsim_tf.settings.simulator import Settings
from rewardsim_tf.vlae.config import VlaeSettings

INTRODUCTION = """# Settings

<!-- Made by: python docs/make_settings.py > docs/settings.md -->

Settings stack in this order, and later ones win: the recipe, a preset or YAML file, `--set`, and
options such as `--seed`. In a file, nest the names or write them with dots. In Python, pass
`settings={"lr": 1e-3}`.

```yaml
env:
  id: RewardSim/Linear-v0
  args: {background: true}
lr: 1e-3
loss.contrast: 0.5
```

`vlae train` and `rainbow train` take the same `env.*` settings as `train`."""
HEADER = "| Setting | Default | Meaning |\n|---|---|---|"


def rows(section: Section, prefix: str = "") -> typing.Iterator[str]:
    for name, value in section:
        if isinstance(value, Section):
            yield from rows(value, f"{prefix}{name}.")
            continue
        field = type(section).model_fields[name]
        meaning = field.description
        if typing.get_origin(field.annotation) is typing.Literal:
            meaning += f" One of: {', '.join(typing.get_args(field.annotation))}."
        default = "unset" if value is None else f"`{json.dumps(value).strip(chr(34))}`"
        yield f"| `{prefix}{name}` | {default} | {meaning} |"


if __name__ == "__main__":
    print(INTRODUCTION, "\n## train\n", HEADER, *rows(Settings()), sep="\n")
    for command, settings in (("vlae", VlaeSettings()), ("rainbow", RainbowSettings())):
        own = (row for row in rows(settings) if not row.startswith("| `env."))
        print(f"\n## {command} train\n", HEADER, *own, sep="\n")
