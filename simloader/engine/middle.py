"""A long epoch's totals from one short epoch, whose middle is carried on. Only quick, folded forecasts use this.

There it is cheaper than the two runs of `extension`, and has half their noise. It cannot replace them: it needs
a single simulated rank and a steady cache, and is off by up to 1% where a buffer drains or the loop runs ahead.
"""

import numpy as np

from simloader.engine.layout import busy_workers, count_batches
from simloader.scenario.schema import Scenario
from simloader.trace.idle import lost_s
from simloader.trace.tables import Floats, Trace
from simloader.trace.totals import Totals, totals_of


def carry_middle(scenario: Scenario, folded: Trace, middle: tuple[int, int]) -> Totals:
    """`middle` bounds the batches of each epoch that are past its beginning and not yet touched by its end."""
    own, short = folded.batches, totals_of(folded)
    is_middle = (middle[0] <= own["batch"]) & (own["batch"] < middle[1])
    batches, samples = count_batches(scenario, scenario.rank_samples)
    reach = (batches - short.batches) / (middle[1] - middle[0])

    def added(each_s: Floats) -> Floats:
        return np.asarray(reach * np.bincount(own["epoch"], each_s * is_middle))

    longer_s = added(own["wait_s"] + own["step_s"])
    # While a buffer drains, the loop's pace hides the loader's. The workers have all that loading to get through.
    overdue_s = np.maximum(added(own["ready_s"] - own["started_s"]) / max(busy_workers(scenario), 1) - longer_s, 0.0)
    return Totals(
        epoch_s=short.epoch_s + longer_s + overdue_s,
        wait_s=short.wait_s + added(own["wait_s"]) + overdue_s,
        first_wait_s=short.first_wait_s,
        lost_s=short.lost_s + added(lost_s(folded)) + overdue_s,
        first_lost_s=short.first_lost_s,
        device_s=short.device_s + added(own["device_s"]),
        batches=np.full(len(reach), float(batches)),
        samples=np.full(len(reach), float(samples)),
    )
