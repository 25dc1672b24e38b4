"""The probe's own runs of a pipeline, in the process that holds it."""
