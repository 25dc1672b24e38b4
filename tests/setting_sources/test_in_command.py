"""A setting that comes from the command gives the command back, which is then run."""

import json
import shlex

import pytest

FOUR = {"num_workers": 4}
FLAGS = """
    def parse():
        parser = argparse.ArgumentParser()
        parser.add_argument("-j", "--workers", type=int, default=0)
        parser.add_argument("--batch-size", type=int, default=2)
        parser.add_argument("--note")
        parser.add_argument("--api-key")
        parser.add_argument("--pin", action="store_true")
        parser.add_argument("--keep-workers", action=argparse.BooleanOptionalAction, default=False)
        return parser.parse_args()
    args = parse()
"""
PLAIN = (
    FLAGS + "    DataLoader(rows, num_workers=args.workers, pin_memory=args.pin, persistent_workers=args.keep_workers)"
)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("python train.py", "python train.py -j 4"),
        ("python train.py -j 1 --batch-size 1", "python train.py -j 4 --batch-size 1"),
        ("python train.py -j1", "python train.py -j4"),
        ("python train.py --workers=1 --note 'was -j 1'", "python train.py --workers=4 --note 'was -j 1'"),
        ("python train.py -j 2 --work 1", "python train.py -j 2 --work 4"),
        ("launch -j 1 train.py", "launch -j 1 train.py -j 4"),
        ("bash -c 'cd . && python train.py -j 1 > log'", "bash -c 'cd . && python train.py -j 4 > log'"),
    ],
)
def test_a_flag_in_any_spelling(project, given, expected):
    project.write(PLAIN)
    assert project.follow(given, FOUR) == expected


def test_switches_are_added_turned_and_removed(project):
    project.write(PLAIN)
    wanted = {"num_workers": 2, "pin_memory": False, "persistent_workers": True}
    assert project.follow("python train.py --pin --no-keep-workers", wanted) == "python train.py --keep-workers -j 2"
    # Torch refuses persistent workers where there are none.
    assert project.follow("python train.py -j 2 --keep-workers", {"num_workers": 0}).endswith("-j 0 --no-keep-workers")


def test_the_json_has_a_command_only_if_no_file_must_change(project):
    project.write(PLAIN)
    change = project.change("python train.py", FOUR)
    assert change.command == ["python", "train.py", "-j", "4"]
    assert change.edits == [{"setting": "num_workers", "value": 4, "flag": "-j", "file": None, "line": None}]
    change = project.change("python train.py", FOUR | {"prefetch_factor": 8})
    assert change.command is None
    assert [(each["flag"], each["line"]) for each in change.edits] == [("-j", None), (None, 12)]


@pytest.mark.parametrize(
    "code",
    [
        "def build(data, count): return DataLoader(data, 2, False, None, None, count)\nbuild(rows, int(args.workers))",
        "options = dict(batch_size=2)\noptions.update({'num_workers': args.workers})\nDataLoader(rows, **options)",
        "def main(n):\n    return {part: DataLoader(rows, num_workers=n) for part in 'a'}\nmain(vars(args)['workers'])",
        "def main(n):\n    def inner(): return DataLoader(rows, num_workers=n)\n    inner()\nmain(args.workers)",
        "import functools\nmake = functools.partial(DataLoader, num_workers=getattr(args, 'workers', 2))\nmake(rows)",
        "n = 1 if 'wds' in str(0) and args.pin else args.workers\nDataLoader(rows, num_workers=n)",
        "DataLoader(rows, num_workers=min(args.workers, 64, 100 * args.batch_size))",
        """
class Base:
    def __init__(self, size, readers=0): self.count = readers
    def loader(self): return DataLoader(rows, num_workers=self.count)
class Own(Base):
    def __init__(self, n): super().__init__(2, n)
other, data = Base(1), None
data = Own(args.workers)
data.loader()""",
    ],
)
def test_a_flag_is_followed_through_the_program(project, code):
    project.write(FLAGS + "".join(f"    {line}\n" for line in code.split("\n")))
    assert project.follow("python train.py", FOUR) == "python train.py -j 4"


def test_a_flag_of_the_main_parser_stands_before_the_subcommand(project):
    project.write("""
        parser = argparse.ArgumentParser()
        parser.add_argument("--readers", type=int, default=0)
        parser.add_subparsers().add_parser("fit").add_argument("--prefetch", type=int)
        args = parser.parse_args()
        DataLoader(rows, num_workers=args.readers, prefetch_factor=args.prefetch)
    """)
    shown = project.follow("python train.py fit", FOUR | {"prefetch_factor": 3})
    assert shown == "python train.py --readers 4 fit --prefetch 3"


def test_click(project):
    project.write("""
        import click
        @click.command()
        @click.option("--loaders", default=0)
        @click.option("--pin/--no-pin", default=False)
        def main(loaders, pin):
            DataLoader(rows, num_workers=loaders, pin_memory=pin)
        main(standalone_mode=False)
    """)
    assert project.follow("python train.py", FOUR | {"pin_memory": True}) == "python train.py --loaders 4 --pin"


def test_an_override_that_the_program_reads_itself(project):
    project.write("""
        config = {"data": {"num_workers": 0}}
        for word in sys.argv[1:]:
            exec("config[%r][%r] = %s" % (*word.split("=")[0].split("."), word.split("=")[1]))
        DataLoader(rows, num_workers=config["data"]["num_workers"])
    """)
    assert project.follow("python train.py data.num_workers=1", FOUR) == "python train.py data.num_workers=4"


@pytest.mark.parametrize("given", ["python train.py", "env READERS=1 python train.py"])
def test_a_variable(project, given):
    project.write('DataLoader(rows, num_workers=int(os.environ.get("READERS", 0)), pin_memory=os.getenv("PIN") == "1")')
    words = shlex.split(project.follow(given, FOUR | {"pin_memory": True}))
    assert {"READERS=4", "PIN=1"} < set(words) and words[-2:] == ["python", "train.py"]


def test_a_division_among_ranks_is_undone(project):
    project.write(FLAGS + """
    def train(args, ranks):
        if ranks > 1:
            args.workers = int((args.workers + ranks - 1) / ranks)
        DataLoader(rows, num_workers=args.workers)
    train(args, 3)
    """)  # fmt: skip
    command, remark = project.follow("python train.py -j 3", FOUR).split("\n")
    assert command == "python train.py -j 12" and "gives num_workers=4" in remark and "train.py:15" in remark


def test_settings_that_follow_the_workers_need_no_edit(project):
    call = "DataLoader(rows, num_workers=n, persistent_workers=n > 0, prefetch_factor=4 if n else None)"
    project.write(FLAGS + f"    n = args.workers\n    {call}")
    assert project.follow("python train.py", FOUR | {"persistent_workers": True, "prefetch_factor": 4}).endswith("-j 4")
    assert "also makes them persistent" in project.follow("python train.py", FOUR)


def test_loaders_that_share_a_flag_get_the_larger_number(project):
    project.write(FLAGS + "    DataLoader(rows, num_workers=args.workers)\n" * 2)
    assert project.change("python train.py", {"num_workers": 2}, FOUR).command[-2:] == ["-j", "4"]


def test_nothing_secret_is_kept(project, monkeypatch):
    monkeypatch.setenv("PLAIN_LOOKING", "in-the-environment")
    project.write({"train.py": PLAIN, "run.sh": "python train.py --api-key in-the-script --note in-a-flag -j 1"})
    for command in ("bash run.sh", "python train.py --api-key in-the-command"):
        kept = json.dumps(project.loaders(shlex.split(command)))
        assert "in-the-" not in kept and "in-a-flag" not in kept
    assert project.shown(project.change("bash run.sh", FOUR)) == "run.sh:1:  set -j 4 there"
