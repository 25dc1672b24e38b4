"""torchdata.nodes builds on no DataLoader. The meter sees the loop's waits at its Loader, and nothing inside."""

from __future__ import annotations

from functools import wraps
from typing import Any

from simloader.capture import patches
from simloader.capture.import_hooks import after_import
from simloader.capture.meter.feed import Feed, Wrappers


class TorchdataNodes(Feed):
    name = "torchdata.nodes"

    def hook(self, wrappers: Wrappers) -> None:
        def hook_module(module: Any) -> None:
            for name, wrap in (("reset", wrappers.around_start), ("next", wrappers.around_next)):
                original = vars(module.LoaderIterator)[name]
                patches.replace(module.LoaderIterator, name, wraps(original)(wrap(original)))

        after_import("torchdata.nodes.loader", hook_module)

    def loader_of(self, iterator: Any, *arguments: Any, **keywords: Any) -> Any:
        return iterator.loader

    def fields(self, loader: Any) -> dict[str, Any]:
        return {"dataset": type(loader.root).__name__}
