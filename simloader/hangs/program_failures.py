"""The ways in which a training program gives the probe nothing to measure, as findings."""

from dataclasses import dataclass

from simloader.hangs.hang_report import Hang
from simloader.hangs.uneven_ranks import UnevenRanks
from simloader.scenario.units import format_seconds
from simloader.trace.findings import Finding


@dataclass(frozen=True)
class ProgramFailed(Finding):
    CODE = "program-failed"
    status: int  # negative if a signal ended it
    has_begun: bool  # a loader had been iterated

    @property
    def sentence(self) -> str:
        how = f"with status {self.status}" if self.status > 0 else f"by signal {-self.status}"
        when = "during its first steps" if self.has_begun else "before it asked for a batch"
        return f"The program failed: it ended {how} {when}. Its own output is above. Check that it runs by itself."


@dataclass(frozen=True)
class ProgramHangs(Finding):
    """It is not waiting for a batch: a `Hang` would say so."""

    CODE = "hang"
    waited_s: float
    is_idle: bool
    has_begun: bool

    @property
    def sentence(self) -> str:
        batch = "another batch" if self.has_begun else "its first batch"
        where = "The loader is not what it waits for." if self.has_begun else "It may be waiting for input or a peer."
        waited = format_seconds(self.waited_s)
        if self.is_idle:
            return (
                f"The program hangs: for {waited} it has not asked for {batch}, and has done no other work. {where} "
                "If it really needs this long, raise --hang-after."
            )
        return (
            f"The program is busy, but for {waited} it has not asked for {batch}. If it needs longer, raise "
            "--hang-after."
        )


HANGS = (Hang, ProgramHangs, UnevenRanks)
