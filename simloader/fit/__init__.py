"""From the probe's readings to a scenario."""
