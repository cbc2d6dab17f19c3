"""Typed settings. `autoconfig` resolves the unset ones, and docs/settings.md lists them all."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from rewardsim_tf.settings.base import (
    Count,
    Fraction,
    Positive,
    RunSettings,
    Section,
    Seed,
    Units,
    Weight,
)
from rewardsim_tf.settings.data import DataSettings
from rewardsim_tf.settings.env import EnvSettings

MAX_ENVS = 256


class GoalSettings(Section):
    rule: Literal["auto", "success", "reward", "termination", "none"] = "auto"
    """The goal: `is_success`, a reward above `goal.threshold`, any termination, or none."""
    threshold: float = 0.0
    """The reward that the rule `reward` must exceed."""
    plan_for: Literal["auto", "goal", "return"] = "auto"
    """What ranks plans to the goal. `auto`: return if steps have rewards, else length."""


class CollectSettings(Section):
    policy: Literal["auto", "random", "planner"] = "auto"
    """The policy that collects after the prefill. `auto`: the planner, if there are Q heads."""
    steps: Count = 500_000
    """The budget of environment steps. Training then continues on the replay buffer."""
    num_envs: Annotated[Count, Field(le=MAX_ENVS)] | None = None
    """Environments stepped together."""
    exploration: Annotated[list[Fraction], Field(min_length=1)] | None = None
    """The probability that a step starts a run of one random action, by episode in turn."""
    max_repeat: Count | None = None
    """The longest such run. A run of at least n steps has probability 1 / n."""
    visit_cost: Weight | None = None
    """The cost, in scaled rewards, of each earlier visit to a state within the episode."""


class BufferSettings(Section):
    unit: Literal["steps", "episodes"] = "steps"
    """The unit of `fill`, `refresh` and `capacity`."""
    fill: Count | None = None
    """The minimum prefill. It continues until it has a learning signal."""
    refresh: Annotated[int, Field(ge=0, strict=True)] | None = None
    """The data added for each round. Divided by `round_steps`, the inverse of the replay ratio."""
    capacity: Count = 200_000
    """The oldest frames are evicted beyond this."""
    megabytes: Positive = 512
    """The oldest frames are also evicted beyond this much memory."""


class BatchSettings(Section):
    sampling: Literal["packed", "separate"] = "packed"
    """`packed` unrolls from every frame of a window; `separate` only from its first."""
    windows: Annotated[Count, Field(le=1024)] = 16
    """Windows in a batch."""
    frames: Annotated[int, Field(ge=2, le=256, strict=True)] = 8
    """Frames in a `packed` window."""
    unroll: Annotated[Count, Field(le=64)] = 3
    """Steps in a rollout."""
    rollouts: Count = 2
    """Rollouts in a `packed` window, from its first frames. The others get one step each."""
    long_rollouts: bool | None = None
    """Also unroll from the first frame of each window to its last, which exposes drift."""
    goal_fraction: Fraction = 0.125
    """Where goals are rare, windows that end at one are added, up to this fraction of a batch."""
    hard_fraction: Annotated[Fraction, Field(le=0.5)] | None = None
    """The fraction of windows that hold one of the transitions that the model predicts worst."""
    jitter: Literal["auto", "always", "never"] = "auto"
    """Augment images with small random warps."""

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if self.sampling == "packed" and self.windows * self.frames > 4096:
            raise ValueError("windows times frames must be at most 4096")
        return self

    @property
    def window_length(self) -> int:
        """The number of frames in a window."""
        return self.frames if self.sampling == "packed" else self.unroll + 1


class ModelSettings(Section):
    encoder: str | None = None
    """`module:function` that returns your own Keras encoder. Unset: it follows from the space."""
    layout: Literal["auto", "flat", "grid"] = "auto"
    """`grid`: a latent vector for each cell of the observation, and a convolutional GRU."""
    outcomes: Annotated[Count, Field(le=16)] | None = None
    """Successors of a transition, each with its probability."""
    memory: Annotated[int, Field(ge=0, le=32, strict=True)] | None = None
    """The context length: earlier steps from which training builds the memory. 0: no memory."""
    latent: Annotated[Units, Field(ge=2)] = 64
    """Size of a flat latent. A grid's grows with this."""
    filters: Annotated[list[Units], Field(min_length=1)] = [16, 32, 32]
    """Filters of each convolution. The last repeats until a large image is small."""
    kernels: Annotated[list[Annotated[Count, Field(le=15)]], Field(min_length=1)] = [5, 3, 3]
    """Kernel size of each convolution, or twice a stride above 2. The last repeats."""
    strides: Annotated[list[Annotated[Count, Field(le=8)]], Field(min_length=1)] = [4, 2]
    """Stride of each convolution, lowered where the image is small. The last repeats."""
    centre: bool = True
    """Subtract the mean image, so that a static background does not dominate a small sprite."""
    bound: Literal["sphere", "cube", "none"] = "sphere"
    """`sphere` rescales latents to one length. `cube` keeps each element from -1 to 1."""
    mixer: Annotated[int, Field(ge=0, le=4096, strict=True)] = 128
    """Width of a dense layer over latent and action that feeds the GRU. 0 feeds the action."""
    gru_layers: Annotated[Count, Field(le=8)] = 1
    """Stacked GRU cells. With more than one, the layout is flat."""
    head: Units = 128
    """Width of the hidden layers of the goaler, the readout and the encoder of vectors."""
    value: Annotated[int, Field(ge=0, le=4096, strict=True)] = 128
    """Width of the Q heads. With 0 there are none, and searches have no heuristic."""
    q_heads: Annotated[Count, Field(le=10)] = 1
    """Independent Q heads. A value is halfway between their mean and their minimum."""
    failure: bool = True
    """Also predict terminations that are not the goal, so that plans avoid them."""


class LeafSettings(Section):
    kind: Literal["auto", "image", "vector", "codes"] = "auto"
    """How the encoder reads the leaf. `codes` are categories, and a `vector` holds quantities."""
    channels: Literal["auto", "first", "last"] = "auto"
    """The channel axis of a leaf with three axes. `auto`: first if that axis is the shortest."""


class FeatureSettings(Section):
    info: str | None = None
    """A key of the environment's `info`."""
    field: str | None = None
    """A field of the logged episodes."""
    function: str | None = None
    """`module:function` from one observation to numbers, or to None where they are unknown."""
    model: str | None = None
    """A `.keras` file. The frozen model's output for each observation is the feature."""
    vlae: str | None = None
    """A run of `vlae train`. Its latent vector for each observation is the feature."""
    classes: Annotated[int, Field(ge=2, le=1000, strict=True)] | None = None
    """Each value is a class from 0 to `classes` - 1. Unset: the values are continuous."""
    relative: bool = False
    """Predict the values from those at the start of a rollout, as observations don't show them."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(map(bool, (self.info, self.field, self.function, self.model, self.vlae))) != 1:
            raise ValueError("give exactly one of info, field, function, model and vlae")
        return self


class LossSettings(Section):
    goal: Weight = 1.0
    """Weight of the cross-entropy of the goal, of failure and of the action mask."""
    encoded_goal: bool = True
    """Also apply the goal's cross-entropy to encoded latents."""
    consistency: Weight | None = None
    """Weight of the squared error between predicted and encoded latents."""
    consistency_warmup: bool | None = None
    """Start that weight at a tenth, so that small changes are learned before they are smoothed."""
    target_gradient: Fraction | None = None
    """The fraction of its gradient that reaches the frames being predicted."""
    outcome: Weight | None = None
    """Weight of the cross-entropy between the outcome probabilities and their posterior."""
    revive_outcomes: bool | None = None
    """Also pull an unused outcome towards each frame that all outcomes miss."""
    outcome_temperature: Positive | None = None
    """The posterior's final temperature, as a fraction of a step's squared latent distance."""
    contrast: Weight | None = None
    """Weight of InfoNCE: identifying the true successor among the `negatives`."""
    negatives: (
        Annotated[list[Literal["episode", "random", "actions"]], Field(min_length=1)] | None
    ) = None
    """Sources of negatives for `contrast` and `validity`: `episode`, `random` or `actions`."""
    temperature: Positive = 0.07
    """Temperature of InfoNCE's cosine similarities."""
    reward: Weight = 1.0
    """Weight of the error in each transition's reward, when planning for return."""
    value: Weight = 5.0
    """Weight of the error of the Q heads."""
    td_lambda: Fraction = 0.7
    """The decay of TD errors along a window."""
    caution: Fraction | None = None
    """The weight of the mean action, against the best one, in the value of a state."""
    target_rate: Annotated[Fraction, Field(gt=0)] = 0.1
    """How far the target network moves towards the Q heads at each update."""
    readout: Weight = 1.0
    """Weight of reading vector and categorical observations from latents."""
    readout_noise: Weight | None = None
    """The deviation of noise on the readout's input, which keeps different observations apart."""
    separation: Weight | None = None
    """Weight of pushing apart the frames of one episode, at the start of training."""
    spread: Weight | None = None
    """Weight of the orthogonality loss between frames of different windows."""
    noise: Weight | None = None
    """The deviation of the latent noise that the transition learns to remove in the cooldown."""
    behavior: Weight = 1.0
    """Weight of cloning a dataset's logging policy. Plans avoid actions that it never takes."""
    boost: Weight = 0.0
    """Weight of goal boosting: recognising the last frame of a successful episode."""
    features: Weight = 1.0
    """Weight of predicting the `features`, if there are any."""
    validity: Weight = 0.0
    """Weight of a discriminator between a transition's true frame and the `negatives`."""
    reconstruction: Weight = 0.0
    """Weight of reconstructing observations from latents."""
    action: Weight = 0.0
    """Weight of inverse dynamics: predicting the action from the frames before and after it."""


class ValidationSettings(Section):
    episodes: Annotated[Count, Field(le=MAX_ENVS)] = 8
    """Episodes that the policy runs, on fixed seeds, to score the model."""
    interval: Count = 500
    """The minimum number of updates between those scores."""
    plateau_steps: Count | None = None
    """Updates without a better score or validation loss after which the cooldown begins."""


class PlanSettings(Section):
    horizon: Annotated[Count, Field(le=200)] | None = None
    """The longest plan. Unset: 5 if validation states need no more, 10 with no goal, else 100."""
    search: Literal["beam", "exhaustive", "shooting"] = "beam"
    """`beam` follows the Q heads, `exhaustive` tries every plan, `shooting` random ones."""
    width: Annotated[Count, Field(le=1024)] = 128
    """The maximum states that `beam` keeps at one depth, or the plans that `shooting` tries."""
    depth: Annotated[Count, Field(le=4)] | None = None
    """The depth of the expectimax behind `outcomes`. Unset: up to 3, as the branching allows."""
    q_weight: Fraction = 0.5
    """The weight of the Q heads, against the simulated step, in each node of that expectimax."""


class HardwareSettings(Section):
    replicas: Annotated[Count, Field(le=16)] = 1
    """GPUs of this machine that share each update, each with a whole batch."""
    xla: bool | None = None
    """Compile the training step with XLA. Unset: only on a GPU, and never across replicas."""
    precision: Literal["float32", "mixed_float16", "mixed_bfloat16"] | None = None
    """The convolutions' precision in training. Unset: mixed on a GPU that has tensor cores."""


class Settings(RunSettings):
    REMOVED_SETTINGS: ClassVar[Mapping[str, str]] = {
        "loss.keep": "loss.spread, loss.negatives and loss.noise replace it.",
    }

    recipe: Literal["default", "thesis"] = "default"
    """The defaults to start from. `thesis` is `configs/recipes/thesis.yaml`."""
    seed: Seed = 0
    """Seeds the weights, the episodes and the batches."""
    init: str | None = None
    """A run whose model is the starting point."""
    steps: Count | None = None
    """Updates to train for. Unset: until the validation score plateaus."""
    max_steps: Count = 30_000
    """The maximum number of updates when `steps` is unset."""
    minutes: Positive | None = None
    """The time budget. The weights then depend on the machine's speed."""
    stop_at: float | None = None
    """Stop once the mean return of the validation episodes is at least this."""
    discount: Annotated[float, Field(gt=0, le=0.999, strict=True)] = 0.99
    """The discount factor of values."""
    lr: Positive | None = None
    """Adam's learning rate."""
    schedule: Literal["cooldown", "constant"] = "cooldown"
    """`cooldown` warms up, holds the rate, and lowers it to zero over the last part."""
    clip_norm: Positive | None = 1.0
    """The largest global norm of the gradients."""
    round_steps: Count = 250
    """Updates in a round. Each round ends with validation and a refresh of the buffer."""
    checkpoint_seconds: Weight = 10
    """Seconds between checkpoints."""
    env: EnvSettings = EnvSettings()
    data: DataSettings = DataSettings()
    goal: GoalSettings = GoalSettings()
    collect: CollectSettings = CollectSettings()
    buffer: BufferSettings = BufferSettings()
    batch: BatchSettings = BatchSettings()
    model: ModelSettings = ModelSettings()
    loss: LossSettings = LossSettings()
    validation: ValidationSettings = ValidationSettings()
    plan: PlanSettings = PlanSettings()
    hardware: HardwareSettings = HardwareSettings()
    leaves: dict[str, LeafSettings] = {}
    """How to read observation leaves, by key, such as `{observation: {kind: vector}}`."""
    features: dict[str, FeatureSettings] = {}
    """Extra signals for the latent to predict, by name, such as `{x: {info: position}}`."""
