"""A finding is a stable code and a sentence. No code reads a sentence to decide anything."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Finding(ABC):
    """Most are a `Note`. A kind has a subclass only where code decides by it or by its figures."""

    CODE: ClassVar[str] = "measurement"

    @property
    def code(self) -> str:
        return self.CODE

    @property
    @abstractmethod
    def sentence(self) -> str: ...


@dataclass(frozen=True)
class Note(Finding):
    """Worded where it is detected, or read from a scenario or a recording. Several may share a public `code`."""

    text: str
    code: str = Finding.CODE

    @property
    def sentence(self) -> str:
        return self.text
