"""A run's speed over its time. Text shows the table alone, and pages add the chart."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from simloader.views.layout.blocks import Table


class Mark(NamedTuple):
    moment_s: float
    label: str


@dataclass(frozen=True)
class PaceChart(Table):
    """Each speed holds between two neighbouring edges."""

    edges_s: Sequence[float] = ()
    samples_per_s: Sequence[float] = ()
    marks: Sequence[Mark] = ()
