"""Collectives on arrays that have the same dtype on every rank."""

from typing import Any

from ..arguments import Op
from ..entry.forwarding import forwarded
from ..membership import GroupBase
from . import conveniences


class Group(GroupBase):
    @forwarded()
    def barrier(self, *, async_op: bool = False) -> Any:
        """Wait until every rank has called `barrier`.

        Args:
            async_op: Return a `Request` for the result at once.

        Returns:
            None.

        On each of 2 ranks:
            >>> world.barrier()
        """
        return self._context.collective("barrier", None, "", 0, None, async_op)

    @forwarded()
    def broadcast(self, x: Any, root: int = 0, *, out: Any = None, async_op: bool = False) -> Any:
        """Copy the root's array to every rank.

        Args:
            x: The root's array. On other ranks it is not read, and may be None.
            root: The rank that has the data.
            out: An array of the result's shape and dtype, which is filled and returned instead of a new one.
            async_op: Return a `Request` for the result at once.

        Returns:
            The root's array.

        On each of 2 ranks:
            >>> world.broadcast([1, 2] if world.rank == 0 else None)
            array([1, 2])
        """
        return self._context.collective("broadcast", x, "", root, out, async_op)

    @forwarded("axis", "uneven")
    def gather(
        self, x: Any, root: int = 0, *, axis: int = 0, uneven: bool = False, out: Any = None, async_op: bool = False
    ) -> Any:
        """Join every rank's array at the root.

        Args:
            x: This rank's array, or anything that numpy can make one of. It is never changed.
            root: The rank that receives the result.
            axis: The axis along which the arrays are joined.
            uneven: Let the arrays differ in length along `axis`.
            out: An array of the result's shape and dtype, which is filled and returned instead of a new one.
            async_op: Return a `Request` for the result at once.

        Returns:
            At the root, the arrays joined in rank order. Other ranks get None.

        On rank 0 of 2:
            >>> world.gather([world.rank, 9])
            array([0, 9, 1, 9])
        """
        if axis != 0:
            return conveniences().gather(self._context, "gather", x, root, axis, uneven, out, async_op)
        return self._context.collective("uneven gather" if uneven else "gather", x, "", root, out, async_op)

    @forwarded("axis", "uneven")
    def all_gather(
        self, x: Any, *, axis: int = 0, uneven: bool = False, out: Any = None, async_op: bool = False
    ) -> Any:
        """Join every rank's array on every rank.

        Args:
            x: This rank's array, or anything that numpy can make one of. It is never changed.
            axis: The axis along which the arrays are joined.
            uneven: Let the arrays differ in length along `axis`.
            out: An array of the result's shape and dtype, which is filled and returned instead of a new one.
            async_op: Return a `Request` for the result at once.

        Returns:
            The arrays joined in rank order. Numbers are joined into a vector.

        On each of 2 ranks:
            >>> world.all_gather([world.rank, 9])
            array([0, 9, 1, 9])
        """
        if axis != 0:
            return conveniences().gather(self._context, "all_gather", x, 0, axis, uneven, out, async_op)
        return self._context.collective("uneven all_gather" if uneven else "all_gather", x, "", 0, out, async_op)

    @forwarded("axis", "uneven")
    def scatter(
        self, x: Any, root: int = 0, *, axis: int = 0, uneven: bool = False, out: Any = None, async_op: bool = False
    ) -> Any:
        """Cut the root's array into one block for each rank.

        Args:
            x: The root's array. On other ranks it is not read, and may be None.
            root: The rank that has the data.
            axis: The axis that is cut into one block for each rank.
            uneven: Cut as `np.array_split` does. Otherwise the group's size must divide the axis.
            out: An array of the result's shape and dtype, which is filled and returned instead of a new one.
            async_op: Return a `Request` for the result at once.

        Returns:
            This rank's block.

        On rank 1 of 2:
            >>> world.scatter([1, 2, 3, 4] if world.rank == 0 else None)
            array([3, 4])
        """
        if axis != 0 or uneven:
            return conveniences().scatter(self._context, x, root, axis, uneven, out, async_op)
        return self._context.collective("scatter", x, "", root, out, async_op)

    @forwarded()
    def reduce(self, x: Any, op: Op = "sum", root: int = 0, *, out: Any = None, async_op: bool = False) -> Any:
        """Combine every rank's array, element by element, at the root.

        Args:
            x: This rank's array, or anything that numpy can make one of. It is never changed.
            op: "sum", "prod", "min", "max", "mean", "land", "lor", "band", "bor", "bxor", or a function of two arrays.
            root: The rank that receives the result.
            out: An array of the result's shape and dtype, which is filled and returned instead of a new one.
            async_op: Return a `Request` for the result at once.

        Returns:
            At the root, the left fold of the arrays in rank order. Other ranks get None.

        On rank 0 of 2:
            >>> world.reduce([world.rank, 5], "max")
            array([1, 5])
        """
        return self._context.collective("reduce", x, op, root, out, async_op)

    @forwarded()
    def all_reduce(self, x: Any, op: Op = "sum", *, out: Any = None, async_op: bool = False) -> Any:
        """Combine every rank's array, element by element, on every rank.

        Args:
            x: This rank's array, or anything that numpy can make one of. It is never changed.
            op: "sum", "prod", "min", "max", "mean", "land", "lor", "band", "bor", "bxor", or a function of two arrays.
            out: An array of the result's shape and dtype, which is filled and returned instead of a new one.
            async_op: Return a `Request` for the result at once.

        Returns:
            The left fold of the arrays in rank order, with the shape and dtype of `x`.

        On each of 2 ranks:
            >>> world.all_reduce([world.rank, 5])
            array([ 1, 10])
        """
        return self._context.collective("all_reduce", x, op, 0, out, async_op)

    @forwarded("axis", "uneven")
    def reduce_scatter(
        self, x: Any, op: Op = "sum", *, axis: int = 0, uneven: bool = False, out: Any = None, async_op: bool = False
    ) -> Any:
        """Combine every rank's array, element by element, and cut the result into one block for each rank.

        Args:
            x: This rank's array, or anything that numpy can make one of. It is never changed.
            op: "sum", "prod", "min", "max", "mean", "land", "lor", "band", "bor", "bxor", or a function of two arrays.
            axis: The axis that is cut into one block for each rank.
            uneven: Cut as `np.array_split` does. Otherwise the group's size must divide the axis.
            out: An array of the result's shape and dtype, which is filled and returned instead of a new one.
            async_op: Return a `Request` for the result at once.

        Returns:
            This rank's block of what `all_reduce` would return.

        On rank 1 of 2:
            >>> world.reduce_scatter([1, 2, 3, 4])
            array([6, 8])
        """
        if axis != 0 or uneven:
            return conveniences().reduce_scatter(self._context, x, op, axis, uneven, out, async_op)
        return self._context.collective("reduce_scatter", x, op, 0, out, async_op)

    @forwarded("split_axis", "concat_axis")
    def all_to_all(
        self, x: Any, *, split_axis: int = 0, concat_axis: int = 0, out: Any = None, async_op: bool = False
    ) -> Any:
        """Cut every rank's array into blocks, and send block i to rank i.

        Args:
            x: This rank's array, or anything that numpy can make one of. It is never changed.
            split_axis: The axis that is cut. The group's size must divide it.
            concat_axis: The axis along which the blocks are joined.
            out: An array of the result's shape and dtype, which is filled and returned instead of a new one.
            async_op: Return a `Request` for the result at once.

        Returns:
            The blocks that arrive, joined in rank order.

        On rank 0 of 2:
            >>> world.all_to_all([1, 2] if world.rank == 0 else [3, 4])
            array([1, 3])
        """
        if split_axis != 0 or concat_axis != 0:
            return conveniences().all_to_all(self._context, x, split_axis, concat_axis, out, async_op)
        return self._context.collective("all_to_all", x, "", 0, out, async_op)

    @forwarded("exclusive")
    def scan(self, x: Any, op: Op = "sum", *, exclusive: bool = False, out: Any = None, async_op: bool = False) -> Any:
        """Combine the arrays of the ranks up to this one, element by element.

        Args:
            x: This rank's array, or anything that numpy can make one of. It is never changed.
            op: "sum", "prod", "min", "max", "mean", "land", "lor", "band", "bor", "bxor", or a function of two arrays.
            exclusive: Leave this rank's own array out. Rank 0 then gets None.
            out: An array of the result's shape and dtype, which is filled and returned instead of a new one.
            async_op: Return a `Request` for the result at once.

        Returns:
            The left fold of the arrays of ranks 0 to `rank`.

        On rank 1 of 2:
            >>> world.scan([world.rank + 1])
            array([3])
        """
        return self._context.collective("exclusive scan" if exclusive else "scan", x, op, 0, out, async_op)

    def fsum(self, x: Any) -> float:
        """Add up all elements of all ranks exactly, and round once.

        Args:
            x: This rank's real numbers, in any shape.

        Returns:
            What `math.fsum` would return, however the elements are shared among the ranks.

        On each of 2 ranks:
            >>> world.fsum([1e100, 1.0] if world.rank == 0 else [-1e100])
            1.0
        """
        total: float = conveniences().fsum(self._context, x)
        return total
