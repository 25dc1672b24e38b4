"""From a prediction, a recording or a log to its assessment."""
