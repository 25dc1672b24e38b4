"""As a sitecustomize: shows simloader, and it alone, a system without what only Linux or only Unix has.

Libraries still see the real system. So this finds unguarded calls, and says nothing of how another system behaves.
"""

import builtins
import multiprocessing
import os
import sys

SYSTEM = os.environ["PRETENDED_SYSTEM"]
MISSING = {"sched_getaffinity", "posix_fadvise", "fdatasync", "pthread_getcpuclockid", "RUSAGE_THREAD"}
MISSING_MODULES = set()
if SYSTEM == "win32":
    MISSING |= {"fork", "register_at_fork", "setsid", "getsid", "killpg", "statvfs", "getuid", "uname", "WNOHANG"}
    MISSING |= {"SIGKILL", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGURG", "SIGALRM", "SIGBUS", "SIGXCPU"}
    MISSING |= {"pthread_sigmask", "clock_gettime", "register", "unregister"}
    MISSING_MODULES = {"resource", "fcntl", "termios", "pwd"}
CHANGED = {("sys", "platform"): SYSTEM, ("os", "name"): "nt" if SYSTEM == "win32" else "posix"}
real_import, real_stat = builtins.__import__, os.stat


class Disguise:
    def __init__(self, module):
        vars(self)["module"] = module

    def __getattr__(self, name):
        if name in MISSING:
            raise AttributeError(f"{SYSTEM} has no {self.module.__name__}.{name}")
        return CHANGED.get((self.module.__name__, name)) or getattr(self.module, name)

    def __setattr__(self, name, value):
        setattr(self.module, name, value)


def is_ours(names):
    return str(names.get("__name__")).startswith("simloader.")


def disguising_import(name, globals=None, locals=None, fromlist=(), level=0):
    if globals and is_ours(globals):
        if name in MISSING_MODULES:
            raise ModuleNotFoundError(f"{SYSTEM} has no {name}")
        if name in ("os", "sys", "signal", "time", "faulthandler", "resource"):
            return Disguise(real_import(name))
    return real_import(name, globals, locals, fromlist, level)


def refuse_linux_files(path):
    if str(path).startswith(("/proc", "/sys/", "/dev/shm")):
        frame = sys._getframe(2)
        while frame.f_globals["__name__"].partition(".")[0] in ("pathlib", "genericpath") and frame.f_back:
            frame = frame.f_back
        if is_ours(frame.f_globals):
            raise FileNotFoundError(2, "No such file or directory", str(path))


def stat(path, **options):
    refuse_linux_files(path)
    return real_stat(path, **options)


def audit(event, arguments):
    if event in ("open", "os.listdir", "os.scandir"):
        refuse_linux_files(arguments[0])


builtins.__import__, os.stat = disguising_import, stat
sys.addaudithook(audit)
multiprocessing.context._default_context._default_context = multiprocessing.get_context("spawn")
