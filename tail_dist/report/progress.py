"""What a person sees while a run works, and how long each phase took."""

import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

QUIET_SECONDS = 10.0
"""A log gets a line after so long a silence, or after a tenth of the run if that is longer."""


class Progress:
    """A live line on a terminal. Elsewhere a line a phase, and more for one that lasts.

    All of it goes to standard error.
    """

    def __init__(self, visible: bool) -> None:
        self.detail: Callable[[], str] = str
        """Gives what follows the phase's name on the live line."""
        self._console = Console(stderr=True, quiet=not visible, highlight=False, soft_wrap=True)
        self._is_live = visible and self._console.is_terminal
        self._seconds: dict[str, float] = defaultdict(float)
        self._name, self._since = "", time.monotonic()
        self._began = self._noted = self._since
        self._ended = threading.Event()
        self._spinner = Spinner("dots")
        self._live = Live(
            console=self._console, transient=True, refresh_per_second=5, get_renderable=self._line
        )

    def __enter__(self) -> Self:
        if self._is_live:
            self._live.start(refresh=True)
        elif not self._console.quiet:
            threading.Thread(target=self._break_silences, daemon=True).start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._ended.set()
        if kind is None:
            self.phase("")
        self._live.stop()

    def phase(self, name: str) -> None:
        if name == self._name:
            return
        now = time.monotonic()
        if self._name:
            if self._is_live and self._name not in self._seconds:
                took = f"  {now - self._since:.1f} s"
                self._console.print(Text.assemble(("✓ ", "green"), self._name, (took, "dim")))
            self._seconds[self._name] += now - self._since
        if name and not self._is_live and name not in self._seconds:
            self.note(name)
        self._name, self._since = name, now

    def show_detail(self, text: str) -> None:
        self.detail = lambda: text

    def note(self, text: str) -> None:
        self._noted = time.monotonic()
        self._console.print(Text(text))

    def ask(self, question: str, answers: Sequence[str]) -> str:
        """One of `answers`, each of which may be typed as its first letter."""
        self._live.stop()
        while True:
            print(f"{question} [{'/'.join(answers)}] ", end="", file=sys.stderr, flush=True)
            typed = input().strip().lower()
            if answer := next((each for each in answers if typed in (each, each[0])), None):
                break
        if self._is_live:
            self._live.start(refresh=True)
        return answer

    def seconds(self) -> dict[str, float]:
        """Each phase's time so far, in the order of their first start."""
        seconds = dict(self._seconds)
        seconds[self._name] = seconds.get(self._name, 0) + time.monotonic() - self._since
        return {name: round(value, 2) for name, value in seconds.items() if name}

    def _break_silences(self) -> None:
        while not self._ended.wait(QUIET_SECONDS / 10):
            now, name = time.monotonic(), self._name
            if name and now - self._noted >= max(QUIET_SECONDS, (now - self._began) / 10):
                spent = self.seconds().get(name, 0)
                self.note(f"{name}: {spent:.0f} s so far. {self.detail()}".rstrip())

    def _line(self) -> Spinner:
        detail = f"  {time.monotonic() - self._since:.0f} s  {self.detail()}"
        self._spinner.update(text=Text.assemble(self._name, (detail, "dim")))
        return self._spinner
