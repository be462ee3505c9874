"""Pickles that the first release made of parameters with an owner look for `Label` here."""

from ..ir.nodes import Label as Label
