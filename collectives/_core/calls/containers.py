"""Collectives on containers of arrays, which may have any shapes and dtypes."""

from collections.abc import Sequence
from typing import Any

from ..arguments import Op
from ..entry.forwarding import forwarded
from ..entry.routes import Content
from ..membership import GroupBase
from . import conveniences

_ARRAYS = Content.ARRAYS


class Group(GroupBase):
    def all_reduce_many(self, xs: Any, op: Op = "sum", *, out: Any = None, async_op: bool = False) -> Any:
        """Do an `all_reduce` of each of many arrays, in few transfers.

        Args:
            xs: A list, tuple or dict of arrays of any shapes and dtypes.
            op: As in `all_reduce`.
            out: A container of arrays to fill, with the same keys or length. It may be `xs`.
            async_op: Return a `Request` for the result at once.

        Returns:
            The results, in the same kind of container.

        On each of 2 ranks:
            >>> world.all_reduce_many({"w": [1, 2], "b": [0.5]})["w"]
            array([2, 4])
        """
        return conveniences().all_reduce_many(self._membership, xs, op, out, async_op)

    def broadcast_many(self, xs: Any, root: int = 0, *, out: Any = None, async_op: bool = False) -> Any:
        """Copy many arrays from the root to every rank, in one transfer.

        Args:
            xs: The root's list, tuple or dict of arrays. On other ranks it may be None.
            root: The rank that has the data.
            out: A container of arrays to fill, with the same keys or length. It may be `xs`.
            async_op: Return a `Request` for the result at once.

        Returns:
            The root's arrays, in the same kind of container.

        On each of 2 ranks:
            >>> world.broadcast_many([[1, 2], [0.5]] if world.rank == 0 else None)
            [array([1, 2]), array([0.5])]
        """
        return conveniences().broadcast_many(self._context, xs, root, out, async_op)

    @forwarded()
    def gather_v(self, x: Any, root: int = 0, *, out: Any = None, async_op: bool = False) -> Any:
        """Collect arrays of any shapes and dtypes at the root.

        Args:
            x: This rank's array, or anything that numpy can make one of. It is never changed.
            root: The rank that receives the result.
            out: A list with an array for each rank, to fill instead of new ones.
            async_op: Return a `Request` for the result at once.

        Returns:
            At the root, a list of every rank's array. Other ranks get None.

        On rank 0 of 2:
            >>> world.gather_v(np.arange(world.rank + 1))
            [array([0]), array([0, 1])]
        """
        return self._context.blocks("gather_v", "gather", _ARRAYS, x, root, out, async_op)

    @forwarded()
    def all_gather_v(self, x: Any, *, out: Any = None, async_op: bool = False) -> Any:
        """Collect arrays of any shapes and dtypes on every rank.

        Args:
            x: This rank's array, or anything that numpy can make one of. It is never changed.
            out: A list with an array for each rank, to fill instead of new ones.
            async_op: Return a `Request` for the result at once.

        Returns:
            A list of every rank's array.

        On each of 2 ranks:
            >>> world.all_gather_v(np.arange(world.rank + 1))
            [array([0]), array([0, 1])]
        """
        return self._context.blocks("all_gather_v", "all_gather", _ARRAYS, x, 0, out, async_op)

    @forwarded()
    def scatter_v(self, xs: Sequence[Any] | None, root: int = 0, *, out: Any = None, async_op: bool = False) -> Any:
        """Hand each rank an array of any shape and dtype.

        Args:
            xs: The root's list, with an array for each rank. On other ranks it may be None.
            root: The rank that has the data.
            out: An array of the result's shape and dtype, which is filled and returned instead of a new one.
            async_op: Return a `Request` for the result at once.

        Returns:
            Item `rank` of the root's list.

        On rank 1 of 2:
            >>> world.scatter_v([[1], [2, 3]] if world.rank == 0 else None)
            array([2, 3])
        """
        return self._context.blocks("scatter_v", "scatter", _ARRAYS, xs, root, out, async_op)

    @forwarded()
    def all_to_all_v(self, xs: Sequence[Any], *, out: Any = None, async_op: bool = False) -> Any:
        """Send each rank an array of any shape and dtype.

        Args:
            xs: A list whose item i goes to rank i.
            out: A list with an array for each rank, to fill instead of new ones.
            async_op: Return a `Request` for the result at once.

        Returns:
            A list of the arrays that the ranks sent to this one.

        On rank 1 of 2:
            >>> world.all_to_all_v([[world.rank], [world.rank, 9]])
            [array([0, 9]), array([1, 9])]
        """
        return self._context.blocks("all_to_all_v", "all_to_all", _ARRAYS, xs, 0, out, async_op)
