"""What a sleeping thread waits for, by the kernel function that /proc names in its `wchan`."""

from functools import lru_cache
from typing import Literal

Wait = Literal[
    "lock",
    "sleep",
    "poll",
    "select",
    "events",
    "pipe",
    "full pipe",
    "open",
    "local socket",
    "accept",
    "network",
    "storage",
    "child",
    "stopped",
    "hidden",
    "other",
]

# Parts of the names, which differ between kernels and compilers. The first that fits decides.
_HINTS: dict[Wait, tuple[str, ...]] = {
    "lock": ("futex",),
    "sleep": ("nanosleep",),
    "events": ("ep_poll", "epoll"),
    "poll": ("poll",),
    "select": ("select",),  # also time.sleep, before Python 3.11
    "full pipe": ("pipe_write",),
    "pipe": ("pipe_read", "pipe_wait"),
    "open": ("wait_for_partner",),
    "local socket": ("unix_stream", "unix_wait"),
    "accept": ("wait_for_more_packets", "accept"),
    "network": ("sk_wait", "wait_woken", "tcp_", "inet_"),
    # FUSE, NFS and Lustre may sleep interruptibly, unlike a local disk.
    "storage": ("request_wait_answer", "fuse_", "rpc_wait", "nfs", "ptlrpc", "cl_sync_io", "folio_", "on_page_"),
    "child": ("do_wait", "kernel_wait", "vfork", "kernel_clone"),
    "stopped": ("signal_stop", "ptrace_stop", "refrigerator"),
}


@lru_cache(maxsize=1024)
def wait_in(channel: str) -> Wait:
    """A thread that runs has no channel, and neither has any in some sandboxes."""
    if channel in ("", "0"):
        return "hidden"
    return next((wait for wait, hints in _HINTS.items() if any(hint in channel for hint in hints)), "other")
