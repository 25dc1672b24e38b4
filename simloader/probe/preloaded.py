"""Importing this costs a worker that was not forked what importing the user's script would."""

import os

import torch  # noqa: F401

from simloader.probe.names import PRELOAD_VARIABLE, import_place

if place := os.environ.get(PRELOAD_VARIABLE):
    import_place(place)
