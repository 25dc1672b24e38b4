"""Commands that do their work elsewhere, where a trial could be neither seen, stopped nor undone."""

import shlex
from itertools import takewhile
from pathlib import PurePath

from simloader.masking import mask_command

_INSIDE = "simloader tune -- python train.py"
# A program and its subcommand, and how to start simloader at the other end
_ELSEWHERE: dict[tuple[str, ...], str] = {
    ("qsub",): f"qsub -I, and in that shell: {_INSIDE}",
    ("bsub",): f"bsub -Is {_INSIDE}",
    ("condor_submit",): f"condor_submit -interactive, and in that shell: {_INSIDE}",
    **{(name, verb): f"{name} {verb} ... {_INSIDE}" for name in ("docker", "podman") for verb in ("run", "exec")},
    **{("kubectl", verb): f"kubectl exec POD -- {_INSIDE}" for verb in ("apply", "create", "run", "exec")},
    **dict.fromkeys(
        (("tmux",), ("screen",), ("at",), ("systemd-run",)), f"{_INSIDE}, in this terminal or in the new one"
    ),
    **dict.fromkeys(
        (("docker", "compose"), ("ray", "job"), ("ray", "submit"), ("sky", "launch"), ("modal", "run")),
        f"{_INSIDE}, as the job's own command",
    ),
}
_PUSHES = (("git", "push"), ("hf", "upload"), ("huggingface-cli", "upload"), ("wandb", "agent"), ("wandb", "sweep"))


def why_refused(words: list[str], is_whole_command: bool = False) -> str:
    """Empty for a command that may run. Within a script, ssh more often copies data than it trains."""
    if len(words) > 1 and PurePath(words[0]).name.startswith(("python", "bash", "sh")) and not words[1].startswith("-"):
        words = words[1:]  # A script has been handed to its interpreter.
    name = PurePath(words[0]).name if words else ""
    verb = next((word for word in words[1:] if not word.startswith("-")), "")
    if (name, verb) in _PUSHES:
        return (
            f"The program was stopped before `{name} {verb}`, which simloader could not undo. Leave it out for a trial."
        )
    instead = _ELSEWHERE.get((name,)) or _ELSEWHERE.get((name, verb), "")
    if name == "tmux" and not {"new", "new-session", "new-window", "split-window", "send-keys", "send"} & set(words):
        return ""
    if name == "sbatch":
        options = list(takewhile(lambda word: not word.startswith("--wrap"), words[1:]))
        script = options.pop() if options and len(options) == len(words) - 1 else "job.sh"
        instead = shlex.join(mask_command(["srun", *options, "simloader", "tune", "--", "bash", script]))
        instead += "\nsrun does not read #SBATCH lines, so give it those options too."
    elif name == "ssh" and is_whole_command:
        instead = f"ssh HOST {_INSIDE}"
    return instead and (
        f"{name} would start the job elsewhere, where simloader could neither stop it nor protect its files. "
        f"Start simloader there instead:\n  {instead}"
    )
