"""A finding is a stable code, the figures behind it, and its sentence. No code reads a sentence to decide anything."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Finding(ABC):
    """Each kind of finding is a subclass whose fields are its figures. Several kinds may share a public `CODE`."""

    CODE: ClassVar[str] = "measurement"

    @property
    def code(self) -> str:
        return self.CODE

    @property
    @abstractmethod
    def sentence(self) -> str: ...


@dataclass(frozen=True)
class SavedFinding(Finding):
    """One that a scenario or a recording holds as text. It is shown as it stands, and nothing is read from it."""

    saved_code: str
    message: str

    @property
    def code(self) -> str:
        return self.saved_code

    @property
    def sentence(self) -> str:
        return self.message


@dataclass(frozen=True)
class Note(Finding):
    """A remark on the measurement, in the words of the file or the reader that it comes from."""

    text: str

    @property
    def sentence(self) -> str:
        return self.text
