"""Assigning the fields of a file to roles, by `data.fields` or by their conventional names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from rewardsim_tf.core.errors import RewardSimError, suggest_choice
from rewardsim_tf.core.spec import ROOT_LEAF_NAME, format_choices, join_leaf_name, normalize_text

type FieldMapping = Mapping[str, str | list[str]]
"""The user's field names, by role and by `feature.<name>`."""
type Roles = dict[str, list[str]]
"""The fields of each role, and of each leaf of `observation` and `next_observation`."""

NEXT, FEATURE = "next_observation", "feature"

# Earlier aliases take precedence. `done` and `discount` substitute for a missing `terminated`.
COLUMN_ALIASES = {
    "action": ("action", "actions", "act", "acts"),
    "reward": ("reward", "rewards", "rew", "rews", "next_reward"),
    "terminated": (
        *("terminated", "terminateds", "terminal", "terminals"),
        *("termination", "terminations", "is_terminal", "next_terminated"),
    ),
    "truncated": (
        *("truncated", "truncateds", "truncation", "truncations", "timeout", "timeouts"),
        *("next_truncated", "episode_terminals"),
    ),
    "done": ("done", "dones", "next_done"),
    "discount": ("discount", "discounts"),
    "is_first": ("is_first", "episode_start", "episode_starts"),
    "is_last": ("is_last",),
    "success": (
        *("is_success", "success", "successes", "infos_is_success", "info_is_success"),
        *("infos_success", "info_success", "next_success"),
    ),
    "action_mask": ("action_mask", "action_masks", "infos_action_mask", "info_action_mask"),
    "episode": (
        *("episode", "episode_id", "episode_ids", "episode_index", "episodes", "ep"),
        *("trajectory", "trajectory_id", "traj_id", "eps_id"),
    ),
    "env": ("env_id", "env_ids", "env_index", "env_idx"),
    "step": ("step", "step_index", "step_id", "timestep", "time_step", "frame_index", "t"),
}
_COMPOUND_ROLES = (ROOT_LEAF_NAME, NEXT, "action", "action_mask", "episode", "env")
_OBSERVATION_STEMS = ("observations?|obs", "images?|frames?|pixels", "states?")
_METADATA_SUFFIX = r".*_(id|idx|index|no|num|number|count|time|timestamp|date)"
_ACTION_COMPONENT = re.compile(r"(actions?|acts?)([./].+|[_ ]?\[?\d+\]?)", re.IGNORECASE)


@lru_cache(maxsize=65_536)
def normalize_column_name(name: str) -> str:
    """Return a key that is equal for names that differ only in letter case and punctuation."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", normalize_text(name))
    return re.sub(r"[\W_]+", "_", words.casefold()).strip("_")


def get_natural_sort_key(name: object) -> list[str]:
    """Return a sort key that orders `episode_2` before `episode_10`."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(name))]


def get_leaf_keys(keys: Iterable[str], role: str) -> list[str]:
    """Return those of `keys` that are `role` or one of its leaves."""
    return [key for key in keys if key == role or key.startswith(f"{role}.")]


def find_role_fields(names: Sequence[str], mapping: FieldMapping, role: str) -> list[str]:
    """Return those of `names` that have `role`, by `mapping` or else by alias. May be empty."""
    if role in mapping:
        return [name for query in _to_list(mapping[role]) for name in _match_field(names, query)]
    by_key = {normalize_column_name(name): name for name in reversed(names)}
    fields = [by_key[alias] for alias in COLUMN_ALIASES[role] if alias in by_key][:1]
    if role == "action" and not fields:
        return [name for name in names if _ACTION_COMPONENT.fullmatch(name)]
    return fields


def assign_roles(
    names: Sequence[str],
    mapping: FieldMapping,
    origin: str,
    *,
    cell_types: Mapping[str, str] | None = None,
    column_order: Sequence[str] = (),
) -> Roles:
    """Return the roles of the fields `names`.

    Args:
        mapping: the user's field names.
        origin: the file, for error messages.
        cell_types: for a table, the `CellType` of each column. If no column has a conventional
            name for the observation, it consists of those that have no role and are not text.
        column_order: the observation's fields, in the order that an existing model expects.
    """
    roles = {role: _find_mapped_fields(names, mapping, role, origin) for role in mapping}
    order = {normalize_column_name(name): index for index, name in enumerate(column_order)}
    # The field of a feature may also have a role, but is an observation only if mapped as one.
    mapped = {name for role in roles if not role.startswith(FEATURE) for name in roles[role]}
    unmapped = [name for name in names if name not in mapped]
    candidates = [name for name in unmapped if normalize_column_name(name) not in order]
    for role in COLUMN_ALIASES:
        if role not in roles:
            roles[role] = find_role_fields(candidates, {}, role)
    assigned = {name for fields in roles.values() for name in fields}
    unassigned = [name for name in names if name not in assigned]
    next_names = _find_next_fields(unassigned, roles.get(ROOT_LEAF_NAME, []))
    stored = [name for name in unassigned if normalize_column_name(name) in order]
    observation = (
        roles.pop(ROOT_LEAF_NAME, None)
        or (len(stored) == len(order) and stored)
        or _infer_observation([n for n in unassigned if n not in next_names], cell_types, origin)
    )
    observation.sort(key=lambda name: order.get(normalize_column_name(name), len(order)))
    next_observation = roles.pop(NEXT, None)
    if next_observation is None:
        next_observation = _pair_next_fields(observation, next_names)
    roles = {role: fields for role, fields in roles.items() if fields}
    roles |= _name_leaves(ROOT_LEAF_NAME, observation) | _name_leaves(NEXT, next_observation)
    for role, is_present in (
        (ROOT_LEAF_NAME, bool(observation)),
        ("action", "action" in roles),
        ("reward", bool({"reward", "success", "terminated", "done"} & roles.keys())),
    ):
        if not is_present:
            raise RewardSimError(
                f"{origin} has no {role} among its fields ({format_choices(names)}). "
                f"Name it with --set data.fields.{role}=NAME."
            )
    return roles


def _to_list(queries: str | list[str]) -> list[str]:
    return [queries] if isinstance(queries, str) else queries


def _match_field(names: Sequence[str], query: str) -> list[str]:
    """Return the field `query`, else that key of the infos, else the fields with that prefix."""
    key = normalize_column_name(query)
    for keys in ((key,), (f"infos_{key}", f"info_{key}")):
        if matches := [name for name in names if normalize_column_name(name) in keys]:
            return matches[:1]
    return [name for name in names if normalize_column_name(name).startswith(f"{key}_")]


def _find_mapped_fields(
    names: Sequence[str], mapping: FieldMapping, role: str, origin: str
) -> list[str]:
    for query in _to_list(mapping[role]):
        if not _match_field(names, query):
            raise RewardSimError(
                f"{origin} has no field {query!r}. {suggest_choice(query, names[:40])}"
            )
    fields = find_role_fields(names, mapping, role)
    if len(fields) > 1 and role not in _COMPOUND_ROLES:
        raise RewardSimError(
            f"{origin}: the {role} must be one field, but {mapping[role]!r} matches "
            f"{format_choices(fields)}. Name one of them."
        )
    return fields


def _find_next_fields(names: Sequence[str], observation: Sequence[str]) -> dict[str, str]:
    """Return the fields that hold next values, each with the key of its current value."""
    keys = {normalize_column_name(name) for name in (*names, *observation)}
    stems = "|".join(_OBSERVATION_STEMS)
    next_fields = {}
    for name in names:
        key = normalize_column_name(name)
        # `new_cases`, `is_prime` and `observation.next_piece` are not next values.
        if match := (
            re.fullmatch(r"next_(.+)", key)
            or re.fullmatch(rf"({stems})_(?:next|tp1|prime)", key)
            or re.fullmatch(rf"new_({stems})", key)
        ):
            next_fields[name] = match[1]
        elif not re.search(r"[./]next", name):
            base = re.sub(rf"^new_(?={stems})|_(next|tp1)(?=$|_|\d)", "", key, count=1)
            if base != key and base in keys:
                next_fields[name] = base
    return next_fields


def _pair_next_fields(observation: Sequence[str], next_names: Mapping[str, str]) -> list[str]:
    by_base = {base: name for name, base in next_names.items()}
    paired = [by_base.get(normalize_column_name(name), "") for name in observation]
    if all(paired):
        return paired
    groups = (_match_stem(list(by_base), stem) for stem in _OBSERVATION_STEMS)
    return [by_base[base] for base in next(filter(None, groups), [])]


def _match_stem(names: Sequence[str], stem: str) -> list[str]:
    pattern = re.compile(rf"({stem})($|_|\d)")
    return [name for name in names if pattern.match(normalize_column_name(name))]


def _infer_observation(
    names: Sequence[str], cell_types: Mapping[str, str] | None, origin: str
) -> list[str]:
    def refuse_ambiguity(first: str, second: str) -> None:
        raise RewardSimError(
            f"{origin} has both {first!r} and {second!r}, and either could be the observation. "
            "Choose with --set data.fields.observation=NAME, or [NAME,NAME] for several."
        )

    explicit, images, states = (_match_stem(names, stem) for stem in _OBSERVATION_STEMS)
    if images and states and not explicit:
        refuse_ambiguity(images[0], states[0])
    selected = explicit or images or states
    if [normalize_column_name(name) for name in selected] == ["obs", "obs2"]:
        # Some replay buffers store the next observation as `obs2`.
        refuse_ambiguity(*selected)
    if cell_types is None:
        return selected
    selected_set = set(selected)
    others = [
        name
        for name in names
        if name not in selected_set
        and cell_types[name] not in ("text", "empty")
        and not re.fullmatch(r"unnamed_\d+", normalize_column_name(name))
    ]
    if selected and others and all(_may_be_metadata(name, cell_types[name]) for name in selected):
        refuse_ambiguity(selected[0], others[0])
    return selected or others


def _may_be_metadata(name: str, cell_type: str) -> bool:
    """Return whether a column with an observation's prefix may be a counter, an id or a label."""
    key = normalize_column_name(name)
    if cell_type in ("list", "image") or re.search(r"[./]", name):
        return False
    if cell_type == "text" and not key.startswith("obs"):
        return True
    return bool(re.fullmatch(rf"{_METADATA_SUFFIX}|({_OBSERVATION_STEMS[1]})(_\D.*)?", key))


def _name_leaves(role: str, fields: Sequence[str]) -> Roles:
    paths = [re.split(r"[./]", field) for field in fields]
    if len(fields) == 1 and len(paths[0]) == 1:
        return {role: [fields[0]]}
    # Fields of one group, such as observations/image and observations/direction, omit its name.
    is_group = len({path[0] for path in paths}) == 1 and all(len(path) > 1 for path in paths)
    return {
        join_leaf_name(role, *path[is_group:]): [field]
        for path, field in zip(paths, fields, strict=True)
    }
