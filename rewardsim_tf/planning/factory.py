"""The planners that a run's settings and calibration call for."""

from rewardsim_tf.core.calibration import SHORT_HORIZON, Calibration
from rewardsim_tf.core.task import Task
from rewardsim_tf.planning.expectimax import Expectimax
from rewardsim_tf.planning.pruning import Beam, Exhaustive, Pruning, Shooting
from rewardsim_tf.planning.tree_search import MAX_NODES, TreeSearch
from rewardsim_tf.settings.simulator import PlanSettings

_MAX_LEVEL_SIZE = 8192
NUM_PARTICLES = 10
_MAX_EXPECTIMAX_DEPTH = 3
_MAX_STOCHASTIC_LEAVES, _MAX_DETERMINISTIC_LEAVES = 2048, 64


def make_tree_search(task: Task, settings: PlanSettings, calibration: Calibration) -> TreeSearch:
    """Return the open-loop search, to the calibrated horizon unless `settings` has one."""
    actions = task.spec.actions
    is_exhaustive = settings.search == "exhaustive"
    horizon = settings.horizon or (SHORT_HORIZON if is_exhaustive else calibration.horizon)
    num_particles = NUM_PARTICLES if calibration.is_stochastic else 1
    if is_exhaustive:
        # It has no width to trade for particles, so it keeps as many as fit.
        num_particles = max(min(num_particles, MAX_NODES // actions.size**horizon), 1)
    width = max(min(settings.width, _MAX_LEVEL_SIZE // actions.size) // num_particles, 1)
    prunings: dict[str, Pruning] = {
        # Without a goal, staying in a good state may be optimal.
        "beam": Beam(width, calibration.merge_radius, allows_revisits=not task.objective.has_goal),
        "exhaustive": Exhaustive(),
        "shooting": Shooting(width),
    }
    return TreeSearch(
        objective=task.objective,
        pruning=prunings[settings.search],
        num_actions=actions.size,
        horizon=horizon,
        excluded_actions=actions.untried,
        num_particles=num_particles,
        merge_radius=calibration.match_radius,
        bounds_by_value=settings.search == "beam" and not calibration.is_migrated,
    )


def make_expectimax(task: Task, settings: PlanSettings, num_outcomes: int) -> Expectimax:
    """Return the closed-loop lookahead, as deep as its branching allows unless `settings` says."""
    branching = task.spec.actions.size * num_outcomes
    max_leaves = _MAX_STOCHASTIC_LEAVES if num_outcomes > 1 else _MAX_DETERMINISTIC_LEAVES
    depths = range(2, _MAX_EXPECTIMAX_DEPTH + 1)
    depth = max((depth for depth in depths if branching**depth <= max_leaves), default=1)
    return Expectimax(task.objective, settings.depth or depth, settings.q_weight)
