"""A trace's tables as pandas data frames."""

import pandas as pd

from simloader.trace.tables import COUNT_COLUMNS, UNKNOWN, Trace


def batch_frame(trace: Trace) -> pd.DataFrame:
    frame = pd.DataFrame(trace.batches)
    for name in COUNT_COLUMNS:
        if (unknown := frame[name] == UNKNOWN).any():
            frame[name] = frame[name].astype("Int64").mask(unknown)
    return frame
