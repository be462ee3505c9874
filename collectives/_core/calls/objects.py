"""Collectives on objects, which travel as pickles."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ..entry.forwarding import forwarded
from ..entry.routes import Content
from ..membership import GroupBase
from . import conveniences

_OBJECTS = Content.OBJECTS
_Object = TypeVar("_Object")


class Group(GroupBase):
    @forwarded()
    def broadcast_object(self, x: Any = None, root: int = 0) -> Any:
        """Copy the root's object to every rank.

        Args:
            x: The root's object, which is pickled. On other ranks it is not read.
            root: The rank that has the data.

        Returns:
            A copy of the root's object, even at the root.

        On each of 2 ranks:
            >>> world.broadcast_object({"steps": 5} if world.rank == 0 else None)
            {'steps': 5}
        """
        return self._context.blocks("broadcast_object", "broadcast", _OBJECTS, x, root, None, False)

    @forwarded()
    def gather_object(self, x: _Object, root: int = 0) -> list[_Object] | Any:
        """Collect every rank's object at the root.

        Args:
            x: This rank's object, which is pickled.
            root: The rank that receives the result.

        Returns:
            At the root, a list of the objects in rank order. Other ranks get None.

        On rank 0 of 2:
            >>> world.gather_object(f"rank {world.rank}")
            ['rank 0', 'rank 1']
        """
        return self._context.blocks("gather_object", "gather", _OBJECTS, x, root, None, False)

    @forwarded()
    def all_gather_object(self, x: _Object) -> list[_Object]:
        """Collect every rank's object on every rank.

        Args:
            x: This rank's object, which is pickled.

        Returns:
            A list of the objects in rank order.

        On each of 2 ranks:
            >>> world.all_gather_object(f"rank {world.rank}")
            ['rank 0', 'rank 1']
        """
        result: list[_Object] = self._context.blocks("all_gather_object", "all_gather", _OBJECTS, x, 0, None, False)
        return result

    @forwarded()
    def scatter_object(self, x: Sequence[Any] | None = None, root: int = 0) -> Any:
        """Hand each rank an object.

        Args:
            x: The root's list, with an object for each rank. On other ranks it is not read.
            root: The rank that has the data.

        Returns:
            Item `rank` of the root's list.

        On rank 1 of 2:
            >>> world.scatter_object(["a", "b"] if world.rank == 0 else None)
            'b'
        """
        return self._context.blocks("scatter_object", "scatter", _OBJECTS, x, root, None, False)

    @forwarded()
    def all_to_all_object(self, xs: Sequence[_Object]) -> list[_Object]:
        """Send each rank an object.

        Args:
            xs: A list whose item i goes to rank i.

        Returns:
            A list of the objects that the ranks sent to this one.

        On rank 1 of 2:
            >>> world.all_to_all_object([f"{world.rank} to 0", f"{world.rank} to 1"])
            ['0 to 1', '1 to 1']
        """
        result: list[_Object] = self._context.blocks("all_to_all_object", "all_to_all", _OBJECTS, xs, 0, None, False)
        return result

    def reduce_object(self, x: Any, op: Callable[[Any, Any], Any] = operator.add, root: int = 0) -> Any:
        """Combine every rank's object at the root.

        Args:
            x: This rank's object, which is pickled.
            op: Any function of two objects.
            root: The rank that receives the result.

        Returns:
            At the root, the left fold of the objects in rank order. Other ranks get None.

        On rank 0 of 2:
            >>> world.reduce_object([world.rank])
            [0, 1]
        """
        return conveniences().reduce_objects(self._context, "reduce_object", "gather", x, op, root)

    def all_reduce_object(self, x: Any, op: Callable[[Any, Any], Any] = operator.add) -> Any:
        """Combine every rank's object on every rank.

        Args:
            x: This rank's object, which is pickled.
            op: Any function of two objects.

        Returns:
            The left fold of the objects in rank order. Python numbers stay Python numbers.

        On each of 2 ranks:
            >>> world.all_reduce_object(world.rank + 0.5, max)
            1.5
        """
        return conveniences().reduce_objects(self._context, "all_reduce_object", "all_gather", x, op, 0)
