"""The stages and the calls within them, as a file for speedscope."""

import json

from simloader.advice.tuning.stage_gains import StageTable


def speedscope_file(table: StageTable, name: str) -> bytes:
    """One sample of the dataset, as sampled profiles of its whole time, its CPU time and its waiting."""
    frames: dict[tuple[str, str, int], int] = {}
    stacks: list[tuple[list[int], float, float]] = []
    for cost in (gain.cost for gain in table.gains):
        stage = cost.stage
        for share, calls in (*stage.stacks, (max(0.0, 1 - sum(share for share, _ in stage.stacks)), ())):
            keys = [(stage.name, stage.file, stage.line), *((call, "", 0) for call in calls)]
            stacks.append(
                ([frames.setdefault(key, len(frames)) for key in keys], share * cost.cpu_s, share * cost.wait_s)
            )

    def profile(title: str, cpu_weight: int, wait_weight: int) -> dict[str, object]:
        weights_s = [cpu_weight * cpu_s + wait_weight * wait_s for _, cpu_s, wait_s in stacks]
        extent = {"unit": "seconds", "startValue": 0, "endValue": sum(weights_s)}
        return {
            "type": "sampled",
            "name": title,
            **extent,
            "samples": [each[0] for each in stacks],
            "weights": weights_s,
        }

    listed = [{"name": name, **({"file": file, "line": line} if file else {})} for name, file, line in frames]
    return json.dumps(
        {
            "$schema": "https://www.speedscope.app/file-format-schema.json",
            "name": name,
            "exporter": "simloader",
            "shared": {"frames": listed},
            "profiles": [profile("A sample", 1, 1), profile("Its CPU time", 1, 0), profile("Its waiting", 0, 1)],
        }
    ).encode()
