"""Runs the user's command as a shell would have, with the recorder on its path."""

import json
import os
import queue
import select
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from simloader.capture.config import BOOT_FILE, CONFIG_VARIABLE, FAMILY_VARIABLE, RecorderConfig
from simloader.capture.system.checkpoint_writes import ENOUGH_FILE, open_for_writing
from simloader.capture.system.vitals import read_text
from simloader.errors import InputError
from simloader.masking import mask_command
from simloader.probe import tracee
from simloader.probe.cleanup import catching, end_processes, freeze
from simloader.probe.tracer import Tracer, ask_to_be_traced, is_privileged

_RELAYED = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU")
_ECHO_S = 0.15
_EXIT_GRACE_S = 30.0
_LONGEST_COMMAND = 2**14  # that is told to the program: the system limits a variable's length
_PR_SET_PDEATHSIG = 1
# It tells of each signal that it gets, and tidies up if the command that started it is killed.
_BYSTANDER = """
import os, shutil, signal, sys
numbers = list(map(int, sys.argv[2:]))
for number in numbers:
    signal.signal(number, lambda number, _: os.write(1, bytes([number])))
os.write(1, bytes([0]))
signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
os.read(0, 1)
shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


class _Relay:
    """Hands on the signals that were sent to this process alone.

    Ctrl-C and a scheduler signal every process of the job, and the program must not get theirs twice: a second
    Ctrl-C cuts a checkpoint short. A bystander in the same process group tells the two kinds apart.
    """

    def __init__(self, live_folder: str) -> None:
        # An ignored signal (nohup's) stays ignored, for the program to inherit.
        numbers = [getattr(signal, name) for name in _RELAYED]
        self.numbers = [number for number in numbers if signal.getsignal(number) not in (signal.SIG_IGN, None)]
        self._bystander = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _BYSTANDER, live_folder, *(str(int(each)) for each in self.numbers)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, self.numbers),
        )
        assert self._bystander.stdout is not None
        self._echoes = self._bystander.stdout.fileno()
        os.read(self._echoes, 1)

    def is_for_all(self, number: int) -> bool:
        while select.select([self._echoes], [], [], _ECHO_S)[0] and (echo := os.read(self._echoes, 1)):
            if echo[0] == number:
                return True
        return False

    def close(self) -> None:
        self._bystander.kill()
        self._bystander.communicate()


def missing_variables(environment: Mapping[str, str], config: RecorderConfig) -> dict[str, str]:
    """Those that Python needs to load the meter as it starts."""
    paths = [path for path in environment.get("PYTHONPATH", "").split(os.pathsep) if environment.get("PYTHONPATH")]
    boot = str(BOOT_FILE.parent)
    missing = {} if paths[:1] == [boot] else {"PYTHONPATH": os.pathsep.join([boot, *paths])}
    return missing | ({} if CONFIG_VARIABLE in environment else {CONFIG_VARIABLE: json.dumps(config._asdict())})


def start_command(
    command: Sequence[str],
    environment: Mapping[str, str],
    config: RecorderConfig,
    tracer: Tracer,
    keeps_stdout: bool = True,
) -> tuple[subprocess.Popen[bytes], bool]:
    """The program, and whether it is traced. On trial it has a session of its own, so that no Ctrl-C makes it save."""
    own = {name: value for name, value in environment.items() if name not in (CONFIG_VARIABLE, FAMILY_VARIABLE)}
    if len(json.dumps(words := mask_command(command))) < _LONGEST_COMMAND:
        config = config._replace(command=tuple(words), command_folder=os.path.realpath("."))
    may_trace = tracee.IS_SUPPORTED and not is_privileged(shutil.which(command[0], path=own.get("PATH")) or "")
    libc = tracee.libc() if sys.platform == "linux" else None

    def prepare() -> None:
        assert libc is not None
        if not config.is_steered:  # SIGKILL cannot be handed on, and would have ended it.
            libc.prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
        if may_trace:
            ask_to_be_traced()

    try:
        program = subprocess.Popen(
            command,
            env=own | missing_variables(own, config),
            stdout=None if keeps_stdout else 2,
            close_fds=False,
            start_new_session=bool(config.trial_folder),
            preexec_fn=prepare if libc else None,
        )
    except OSError as error:
        raise InputError(f"Cannot run {command[0]}: {error.strerror}. Check the command after --.") from None
    return program, may_trace and tracer.adopt(program.pid)


def _run_to_end(
    command: Sequence[str], config: RecorderConfig, keeps_stdout: bool, started: Future[int], ended: Future[int]
) -> None:
    """In one thread, since only the one that started the program can trace it."""
    tracer = Tracer(lambda environment: missing_variables(environment, config))
    try:
        program, _ = start_command(command, os.environ, config, tracer, keeps_stdout)
    except Exception as error:
        started.set_exception(error)
        return
    started.set_result(program.pid)
    while tracer.is_tracing and (event := tracer.step(blocks=True)):
        if event[0] == program.pid and event[1] is not None:
            program.returncode = event[1]
            break
    ended.set_result(program.wait())


def _end_unless_saving(pid: int, enough: Path) -> None:
    """The program has caught the exit, or its loader runs in a thread. Frozen, it cannot begin a file meanwhile."""
    logs = {name for line in enough.read_text().splitlines() for name in json.loads(line)}
    head = psutil.Process(pid)
    processes = freeze(lambda: [head, *head.children(recursive=True)])
    try:
        files = open_for_writing(process.pid for process in processes)
        if not any(name not in logs and not name.startswith(str(enough.parent)) for name in files):
            end_processes(processes)
    finally:
        for process in processes:
            with suppress(psutil.Error):
                process.resume()


def run_command(command: Sequence[str], config: RecorderConfig, keeps_stdout: bool, started: Callable[[], None]) -> int:
    """The command's exit status, negative if a signal ended it."""
    events: queue.SimpleQueue[int | None] = queue.SimpleQueue()
    with ExitStack() as stack:
        relay = None
        is_main_thread = threading.current_thread() is threading.main_thread()
        if is_main_thread and os.name == "posix":
            relay = _Relay(config.live_folder)
            stack.callback(relay.close)
            stack.enter_context(catching(relay.numbers, events.put))
        elif is_main_thread:
            # A Windows console gives Ctrl-C to the program too, and its recording must still be closed.
            stack.enter_context(catching([signal.SIGINT], events.put))
        pid, status = Future[int](), Future[int]()
        status.add_done_callback(lambda _: events.put(None))
        threading.Thread(target=_run_to_end, args=(command, config, keeps_stdout, pid, status), daemon=True).start()
        pid.result()
        started()
        enough, enough_s = Path(config.live_folder, ENOUGH_FILE), None
        while not status.done():
            with suppress(queue.Empty, ProcessLookupError):
                number = events.get(timeout=1.0)
                if number and relay and not relay.is_for_all(number) and not status.done():
                    os.kill(pid.result(), number)
            if config.stop_after is not None and enough.exists():
                enough_s = enough_s or time.monotonic()
                if time.monotonic() - enough_s > _EXIT_GRACE_S and not status.done():
                    with suppress(psutil.Error, ValueError):
                        _end_unless_saving(pid.result(), enough)
        if config.live_folder and (reason := read_text(f"{config.live_folder}/refusal")):
            raise InputError(reason)
        return 0 if enough_s else status.result()
