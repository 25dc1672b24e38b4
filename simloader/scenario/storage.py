"""What a storage system can do, and order-of-magnitude presets for the common kinds."""

from typing import Annotated

from simloader.errors import InputError, quote, suggest
from simloader.scenario.fields import Rate, Seconds, Share, Table, between


class Storage(Table):
    """Limits that are not given are absent."""

    name: str = ""
    latency: Seconds = 0.0
    stream_rate: Rate | None = None
    total_rate: Rate | None = None
    total_reads: Annotated[float, between(1e-3, 1e12)] | None = None
    # The probe sees waiting rather than rates, so it states the ceiling as readers served at full speed.
    streams: Annotated[float, between(1e-3, 1e9)] | None = None
    # Past the ceiling the total rate goes as readers ** -crowding.
    crowding: Annotated[float, between(-1, 4)] = 0.0
    slow_read_chance: Share = 0.0
    slow_read_time: Seconds = 0.0
    cached: bool = True


_MIB = 2**20
# Published figures; docs/scenario.md names the sources and what is assumed.
PRESETS: dict[str, dict[str, float | bool]] = {
    "hdd": {"latency": 10e-3, "stream_rate": 200 * _MIB, "total_rate": 200 * _MIB, "total_reads": 100},
    "ssd": {"latency": 1e-4, "stream_rate": 550e6, "total_rate": 560e6, "total_reads": 94_000},
    "nvme": {"latency": 1e-4, "stream_rate": 650e6, "total_rate": 5120 * _MIB},
    "nfs": {"latency": 1e-3, "stream_rate": 250 * _MIB, "total_rate": 500 * _MIB},
    "lustre": {"latency": 5e-4, "stream_rate": 1e9, "total_rate": 10e9},
    "beegfs": {"latency": 5e-4, "stream_rate": 1e9, "total_rate": 10e9},
    "s3": {"latency": 0.1, "stream_rate": 85e6, "total_rate": 1.25e9, "cached": False},
}


def expand_preset(value: object) -> object:
    """Turn a preset's name, or a table that starts from one (`preset = "nfs"`), into a full table."""
    if isinstance(value, str):
        value = {"preset": value}
    if not isinstance(value, dict) or "preset" not in value:
        return value
    changes = dict(value)
    given = changes.pop("preset")
    name = str(given).strip().lower()
    if name not in PRESETS:
        raise InputError(f"{quote(given)} is not a storage preset. {suggest(name, PRESETS)}")
    return {"name": name, **PRESETS[name], **changes}
