"""Carries workers' letters to the stage. Apart from `train`, so that its process does not import Ray Train."""

from typing import Any


class Mailbox:
    """Unlike `ray.train.report`, posting waits for neither the other workers nor the controller."""

    def __init__(self) -> None:
        self._letters: list[tuple[str, Any]] = []

    def post(self, kind: str, content: Any) -> None:
        if kind == "checkpoint":  # they must not pile up behind a slow storage
            self._letters = [letter for letter in self._letters if letter[0] != kind]
        self._letters.append((kind, content))

    def take(self) -> list[tuple[str, Any]]:
        letters, self._letters = self._letters, []
        return letters
