"""The shape of a latent that has one vector for each cell of an observation."""

from rewardsim_tf.core.spec import Record

MAX_SMALL_GRID_CELLS = 16


class GridShape(Record):
    """The observation leaf named `leaf` consists of `rows` by `columns` cells of one size."""

    leaf: str
    rows: int
    columns: int

    @property
    def num_cells(self) -> int:
        return self.rows * self.columns

    @property
    def is_small(self) -> bool:
        """Whether there are few enough cells for dense layers to connect them all."""
        return self.num_cells <= MAX_SMALL_GRID_CELLS
