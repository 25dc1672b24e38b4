"""Watches a job that is already running. It only reads /proc and asks NVML: no signal, no tracing, no code."""
