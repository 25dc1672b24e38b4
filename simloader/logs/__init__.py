"""Reads training logs, tables of waits and profiler traces, each by what its figures mean."""
