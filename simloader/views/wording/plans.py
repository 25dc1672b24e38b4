"""What a plan says beside its figures."""

from simloader.advice.planning import (
    HoldsDataInMemory,
    PlanChangesSetting,
    PlannedPastStartUp,
    PlanNeedsShards,
    PlanOutgrowsEpoch,
)
from simloader.scenario.units import format_bytes, plural
from simloader.views.wording.sentence import word


@word.register
def _past_start_up(finding: PlannedPastStartUp) -> str:
    return (
        "The plan is for steady training, without an epoch's start and end. With epochs as short as these, starting "
        "the workers and any validation put the target out of reach. If the real epochs are longer, give their length "
        "(--samples)."
    )


@word.register
def _changes_setting(finding: PlanChangesSetting) -> str:
    return f"The plan takes {finding.setting}={finding.value}, without which no number of workers reaches the target."


@word.register
def _needs_shards(finding: PlanNeedsShards) -> str:
    return f"Every worker needs a shard of its own, so split the data into {finding.shards:,} shards, or a multiple."


@word.register
def _outgrows_epoch(finding: PlanOutgrowsEpoch) -> str:
    return (
        f"The plan's {finding.workers:,} workers are for longer epochs. An epoch of "
        f"{plural(finding.epoch_batches, 'batch')} has work for only {finding.epoch_batches:,} of them."
    )


@word.register
def _holds_data(finding: HoldsDataInMemory) -> str:
    return (
        f"The memory includes {format_bytes(finding.data_bytes)} for the page cache to hold the data. If it will not "
        "fit, plan for reads from the storage (--cache cold --epochs 1)."
    )
