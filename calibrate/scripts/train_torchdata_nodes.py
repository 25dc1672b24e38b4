"""A torchdata.nodes pipeline, which has no DataLoader in it."""

import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path

import torch
from script_kit import Stopwatch, argument_parser, epochs, image_folder, read_labelled_image, small_classifier
from torch.utils.data import BatchSampler, RandomSampler, default_collate
from torchdata import nodes


@dataclass
class ReadBatch:
    paths: list[Path]
    sample_sleep_s: float

    def __call__(self, indices: list[int]) -> list[torch.Tensor]:
        time.sleep(self.sample_sleep_s * len(indices))
        return default_collate([read_labelled_image(self.paths[index]) for index in indices])


def loader(workers: int = 1, sample_sleep_s: float = 0.0, method: str = "thread") -> nodes.Loader:
    paths = sorted(image_folder().glob("*/*.jpg"))
    node = nodes.SamplerWrapper(BatchSampler(RandomSampler(paths), batch_size=16, drop_last=False))
    node = nodes.ParallelMapper(node, ReadBatch(paths, sample_sleep_s), num_workers=workers, method=method)
    return nodes.Loader(nodes.Prefetcher(node, prefetch_factor=2))


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--method", choices=["thread", "process"], default="thread", help="what a worker is")
    args = parser.parse_args()
    train_loader = loader(args.workers, args.sample_sleep, args.method)
    model = small_classifier()
    optimizer = torch.optim.AdamW(model.parameters())
    stopwatch = Stopwatch()
    try:
        for _ in epochs(args):
            for images, labels in (batches := iter(train_loader)):
                with stopwatch.step(len(images)):
                    optimizer.zero_grad()
                    torch.nn.functional.cross_entropy(model(images), labels).backward()
                    time.sleep(args.step_sleep)
                    optimizer.step()
                if stopwatch.steps == args.steps:
                    # Python aborts at exit if one of the nodes' threads is inside torch, so let them finish.
                    deque(batches, maxlen=0)
                    return
    finally:
        torch.save(model.state_dict(), args.out)
        stopwatch.report()


if __name__ == "__main__":
    main()
