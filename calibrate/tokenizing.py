"""Tokenizing in pure Python, which holds the GIL: simloader calibrate --dataset calibrate/tokenizing.py:loader"""

import random
import string

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

LONGEST_PIECE = 6


class Documents(Dataset[torch.Tensor]):
    """Splits each word into the longest pieces that the vocabulary has."""

    def __init__(self, documents: int = 4000) -> None:
        rng = random.Random(0)
        words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 11))) for _ in range(5000)]
        pieces = [*string.ascii_lowercase, *(word[: rng.randint(2, LONGEST_PIECE)] for word in words)]
        self.vocabulary = {piece: number for number, piece in enumerate(pieces)}
        self.texts = [" ".join(rng.choices(words, k=rng.randint(100, 600))) for _ in range(documents)]

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, index: int) -> torch.Tensor:
        tokens = []
        for word in self.texts[index].split():
            while word:
                length = next(size for size in range(LONGEST_PIECE, 0, -1) if word[:size] in self.vocabulary)
                tokens.append(self.vocabulary[word[:length]])
                word = word[length:]
        return torch.tensor(tokens)


def collate(documents: list[torch.Tensor]) -> torch.Tensor:
    return pad_sequence(documents, batch_first=True)


def loader() -> DataLoader[torch.Tensor]:
    return DataLoader(Documents(), batch_size=16, shuffle=True, collate_fn=collate)
