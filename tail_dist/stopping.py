"""Stopping the target at once on SIGINT, SIGTERM or SIGHUP, in whichever process drives it.

Python runs a handler only when the main thread is back from native code, which can take a second.
So the signal's number goes to a file as it arrives (`signal.set_wakeup_fd`), and each process on
the machine looks at that file before each step. The work then unwinds by `KeyboardInterrupt` or
`SystemExit`, which is raised once, so that a repeated signal cannot cut the closing short.
"""

import ctypes
import math
import mmap
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any, TextIO

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
INSISTING_SECONDS = 5
"""A signal this long after the first interrupts anything. A closing terminal sends two at once."""
STEP_SECONDS = 5
"""How long a step or a reset that is under way may take to end after a signal."""
POLL_SECONDS = 0.05


@dataclass(frozen=True)
class StopFile:
    """Where a driver's signals are written. It is sent to the processes that work for it."""

    path: Path
    numbers: tuple[int, ...]
    """The signals that mean stop. Any other that has a handler is written too."""


class _Watch:
    """A thread that is to stop, and how far that has got."""

    def __init__(self, file: StopFile) -> None:
        self.file, self.thread = file, threading.get_ident()
        with file.path.open("rb") as stream:
            self.arrived = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        self.handlers: dict[int, Any] = {}
        """The program's own, which ours replace."""
        self.patience = 0.0
        self.number, self.since = 0, math.inf
        self.error: BaseException | None = None
        """What to raise in place of the usual."""
        self.is_raised = False

    def note(self, number: int) -> None:
        if not self.number:
            self.since, self.number = time.monotonic(), number

    def is_signalled(self) -> bool:
        if not self.number and self.arrived[0]:
            arrived = self.arrived[:]
            self.note(next((each for each in self.file.numbers if each in arrived), 0))
        return bool(self.number)

    def is_due(self) -> bool:
        waiting = self.is_signalled() and not self.is_raised
        return waiting and time.monotonic() - self.since >= self.patience

    def stop(self) -> None:
        self.is_raised = True
        usual = (
            KeyboardInterrupt() if self.number == signal.SIGINT else SystemExit(128 + self.number)
        )
        raise self.error or usual


_watch: _Watch | None = None


def stop_file() -> StopFile | None:
    return None if _watch is None else _watch.file


def is_signalled() -> bool:
    return (watch := _watch) is not None and watch.is_signalled()


def stop_if_signalled() -> None:
    if (watch := _watch) is not None and watch.is_signalled():
        watch.stop()


@contextmanager
def undisturbed(seconds: float = math.inf) -> Iterator[None]:
    """A signal waits for the block's end or for `stop_if_signalled`, at most for `seconds`.

    The innermost such block decides.
    """
    if (watch := _watch) is None or watch.thread != threading.get_ident():
        yield
        return
    outer, watch.patience = watch.patience, seconds
    try:
        yield
    finally:
        watch.patience = outer
    if watch.is_due():
        watch.stop()


@contextmanager
def stopped_by_signals() -> Iterator[None]:
    """The driver's side. After a signal the block ends in it, whatever else went wrong."""
    if _watch is not None or threading.current_thread() is not threading.main_thread():
        yield
        return
    # nohup ignores SIGHUP, and a shell ignores SIGINT for a job in the background.
    numbers = tuple(
        each for each in SIGNALS if signal.getsignal(each) not in (signal.SIG_IGN, None)
    )
    with tempfile.NamedTemporaryFile(prefix="tail-dist-stop-", buffering=0) as file:
        file.write(bytes(mmap.PAGESIZE))
        file.seek(0)
        os.set_blocking(file.fileno(), False)
        watch = _Watch(StopFile(Path(file.name), numbers))
        try:
            with (
                _output_outliving_its_reader(),
                _handling(watch, file.fileno()),
                # Unlike an exception set from outside, a signal also ends a wait for hardware.
                _watching(watch, lambda: signal.pthread_kill(watch.thread, watch.number)),
            ):
                try:
                    yield
                except Exception as error:
                    # Such as a robot that did not close, or steps that could not be saved.
                    if watch.is_signalled():
                        print(f"While stopping: {error}", file=sys.stderr)
                    raise
        except BaseException:
            # Ray turns an exit that passes through it into one with code 1.
            if not watch.is_signalled():
                raise
        if watch.is_signalled():
            watch.stop()


@contextmanager
def stopped_with(driver: StopFile | None) -> Iterator[None]:
    """The side of an actor or a trial. On another machine than the driver's, it does nothing.

    Any signal is a `KeyboardInterrupt` here, since Ray ends a process that raises `SystemExit`.
    """
    if driver is None or not os.access(driver.path, os.R_OK):
        yield
        return
    watch = _Watch(driver)
    watch.error = KeyboardInterrupt()

    def interrupt() -> None:
        watch.is_raised = True
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(watch.thread), ctypes.py_object(KeyboardInterrupt)
        )

    with _watching(watch, interrupt):
        stop_if_signalled()
        yield


@contextmanager
def _watching(watch: _Watch, interrupt: Callable[[], None]) -> Iterator[None]:
    """Call `interrupt` if the thread has not stopped by itself when its time is up."""
    global _watch
    done = threading.Event()

    def wait() -> None:
        while not done.wait(POLL_SECONDS):
            if watch.is_due():
                interrupt()
                return

    waiter = threading.Thread(target=wait, daemon=True)
    waiter.start()
    try:
        _watch = watch
        yield
    finally:
        _watch, watch.patience = None, math.inf
        done.set()
        waiter.join()


@contextmanager
def _handling(watch: _Watch, descriptor: int) -> Iterator[None]:
    passed_on = False

    def handle(number: int, frame: FrameType | None) -> None:
        nonlocal passed_on
        watch.note(number)
        own = watch.handlers[number]
        # The program's own handler may be an emergency stop. Ray's only exits with the wrong code.
        if callable(own) and not passed_on and not str(own.__module__).startswith("ray."):
            passed_on = True
            try:
                own(number, frame)
            except BaseException as error:
                watch.error = error
        if watch.is_due() or time.monotonic() - watch.since >= INSISTING_SECONDS:
            watch.stop()

    watch.handlers = {number: signal.getsignal(number) for number in watch.file.numbers}
    listener = signal.set_wakeup_fd(descriptor)
    try:
        for number in watch.handlers:
            signal.signal(number, handle)
        yield
    finally:
        _hand_back(watch, listener)
        if listener != -1:
            # This is how an event loop, which we kept waiting, learns of its signals.
            with suppress(OSError):
                os.write(listener, watch.arrived[:].rstrip(b"\0"))


def _hand_back(watch: _Watch, listener: int) -> None:
    signal.set_wakeup_fd(listener)
    for number, handler in watch.handlers.items():
        signal.signal(number, handler)


def _leave_to_parent() -> None:
    """A simulator may fork a process and terminate it later, which must not stop the run."""
    global _watch
    if _watch is not None:
        _hand_back(_watch, -1)
        _watch = None


os.register_at_fork(after_in_child=_leave_to_parent)


@contextmanager
def _output_outliving_its_reader() -> Iterator[None]:
    """A closed terminal, or a `tee` that Ctrl-C ended, must not fail a `print` in `close`."""
    with ExitStack() as stack:
        for stream, redirect in ((sys.stdout, redirect_stdout), (sys.stderr, redirect_stderr)):
            if stream is not None:
                forgiving: Any = _Forgiving(stream)
                stack.enter_context(redirect(forgiving))
                stack.callback(forgiving.flush)
        yield


class _Forgiving:
    """A stream that goes to the null device once it fails after a signal."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        return self._tried(self._stream.write, text)

    def flush(self) -> None:
        self._tried(self._stream.flush)

    def _tried(self, method: Callable[..., Any], *arguments: str) -> Any:
        try:
            return method(*arguments)
        except OSError:
            if not is_signalled():
                raise
            with Path(os.devnull).open("wb") as null:
                os.dup2(null.fileno(), self._stream.fileno())
            return method(*arguments)
