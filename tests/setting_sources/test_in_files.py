"""A setting that comes from a file gives the new line, which is then put there."""

import pytest

FOUR = {"num_workers": 4}
FLAGS = """
    parser = argparse.ArgumentParser()
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--config")
    args = parser.parse_args()
"""
PLAIN = FLAGS + "    DataLoader(rows, num_workers=args.workers)"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("DataLoader(rows, num_workers=0)  # é", "2:  DataLoader(rows, num_workers=4)  # é"),
        (
            "x = 'é'; DataLoader(rows, shuffle=(1 > 2),)",
            "2:  x = 'é'; DataLoader(rows, shuffle=(1 > 2), num_workers=4,)",
        ),
        ("DataLoader(\n    rows,\n    (2),  # size\n)", "4:  (2), num_workers=4,  # size"),
        ("WORKERS = 1\ndef main():\n    DataLoader(rows, num_workers=WORKERS)\nmain()", "2:  WORKERS = 4"),
        ("N = 1\nDataLoader(rows, N, num_workers=N)", "3:  DataLoader(rows, N, num_workers=4)"),
        ("class CFG:\n    workers = 1\nDataLoader(rows, num_workers=CFG.workers)", "3:  workers = 4"),
        ("def build(workers=0):\n    DataLoader(rows, num_workers=workers)\nbuild()", "4:  build(workers=4)"),
        ("own = {'batch_size': 2}\nDataLoader(rows, **own)", "2:  own = {'batch_size': 2, \"num_workers\": 4}"),
        ("DataLoader(rows, num_workers=os.cpu_count() // 999)", "2:  DataLoader(rows, num_workers=4)"),
        ("DataLoader(rows, num_workers=1 if os.name == 'none' else 0)", "if os.name == 'none' else 4)"),
        ("DataLoader(rows, num_workers=int(os.getenv('SLURM_CPUS_PER_TASK', 1)))", "DataLoader(rows, num_workers=4)"),
        (
            "import dataclasses\n@dataclasses.dataclass\nclass Config:\n    size: int = 1\n    workers: int = 0\n"
            "config = Config(2)\nDataLoader(rows, num_workers=config.workers)",
            "7:  config = Config(2, workers=4)",
        ),
    ],
)
def test_a_literal_or_a_missing_argument(project, code, expected):
    project.write(code)
    shown = project.follow("python train.py", FOUR)
    assert shown.startswith("train.py:") and shown.endswith(expected)


def test_several_settings_on_one_line(project):
    project.write("DataLoader(rows, num_workers=1)")
    shown = project.follow("python train.py", FOUR | {"persistent_workers": True, "start_method": "spawn"})
    assert shown.endswith("DataLoader(rows, num_workers=4, persistent_workers=True, multiprocessing_context='spawn')")


def test_a_shared_line_stays_right_for_a_loader_without_workers(project):
    project.write("""
        def build(workers):
            DataLoader(rows, num_workers=workers)
        build(1)
        build(0)
    """)
    shown = project.follow("python train.py", FOUR | {"persistent_workers": True, "prefetch_factor": 3})
    assert "persistent_workers=workers > 0, prefetch_factor=3 if workers else None" in shown


def test_a_module_of_settings(project):
    project.write({"own.py": "JOBS = 0", "train.py": "from own import JOBS\nDataLoader(rows, num_workers=JOBS)"})
    assert project.follow("python train.py", FOUR) == "own.py:2:  JOBS = 4"


LIBRARY = """
    class Loader(DataLoader):
        def __init__(self, data, size=1, **rest):
            super().__init__(data, size, **rest)
    def wrapped(*arguments, **keywords):
        return Loader(*arguments, **keywords)
    def capped(workers=0):
        return DataLoader(rows, num_workers=min(workers, 6))
    def closed():
        return wrapped(rows)
    class Arguments:
        def __init__(self, loader_workers=0):
            self.loader_workers = loader_workers
    class Trainer:
        def __init__(self, args, device="gpu"):
            self.args, self.device = args, device
            if self.device == "cpu":
                self.args.loader_workers = 0
        def fit(self):
            return DataLoader(rows, **{"num_workers": self.args.loader_workers})
"""


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("wrapped(rows, 2)", "wrapped(rows, 2, num_workers=4)"),
        ("capped(len(rows) // 8)", "capped(4)"),
        ("Trainer(Arguments()).fit()", "(loader_workers=4)"),
    ],
)
def test_the_users_own_line_above_a_library(project, code, expected):
    project.write({"site-packages/kit.py": LIBRARY, "train.py": f"from kit import *\n{code}"})
    shown = project.follow("python train.py", FOUR)
    assert shown.startswith("train.py:3:") and expected in shown


def test_a_flag_of_the_same_name_is_no_evidence_for_a_librarys_own_loader(project):
    code = FLAGS.replace("--workers", "--num_workers") + "    import kit; kit.closed()"
    project.write({"site-packages/kit.py": LIBRARY, "train.py": code})
    assert project.shown(project.change("python train.py", FOUR)).startswith("simloader run --num-workers 4 -- python")


def test_what_a_library_fixes_is_left_to_simloader_run(project):
    code = "from kit import *\nTrainer(Arguments(2), 'cpu').fit()"
    project.write({"site-packages/kit.py": LIBRARY, "train.py": code})
    change = project.change("python train.py", FOUR)
    command, remark = project.shown(change).split("\n")
    assert command == "simloader run --num-workers 4 -- python train.py"
    assert "kit sets it at kit.py:18, where `self.device == 'cpu'`" in remark
    assert change.command is None and change.edits[0]["file"] is None


@pytest.mark.parametrize(
    ("script", "given", "expected"),
    [
        ("# python train.py --workers 1\npython train.py --workers 1", "", "run.sh:2:  python train.py --workers 4"),
        ("python train.py \\\n  --workers=1 \\\n  --batch-size 1", "", "run.sh:2:  --workers=4 \\"),
        (
            "python ./train.py --batch-size 1 2>&1 | cat",
            "",
            "run.sh:1:  python ./train.py --batch-size 1 --workers 4 2>&1 | cat",
        ),
        ('WORKERS=1\npython train.py --workers "$WORKERS"', "", "run.sh:1:  WORKERS=4"),
        (
            "N=1\npython train.py --workers $N --batch-size $N",
            "",
            "run.sh:2:  python train.py --workers 4 --batch-size $N",
        ),
        ('OPTIONS="--workers 1"\npython train.py $OPTIONS', "", 'run.sh:1:  OPTIONS="--workers 4"'),
        ("WORKERS=${WORKERS:-1}\npython train.py --workers $WORKERS", "", "env WORKERS=4 bash run.sh"),
        ("python train.py --workers $1", "1", "bash run.sh 4"),
        ('python train.py --batch-size 1 "$@"', "", "bash run.sh --workers 4"),
        ('python train.py --workers 2 "$@"', "--workers 1", "bash run.sh --workers 4"),
        ("bash inner.sh", "", "inner.sh:1:  python train.py --workers 4"),
    ],
)
def test_a_shell_script(project, script, given, expected):
    project.write({"train.py": PLAIN, "run.sh": script, "inner.sh": "python train.py"})
    assert project.follow(f"bash run.sh {given}", FOUR) == expected


def test_a_configuration_file_by_its_section(project):
    text = '{\n  "val": {"jobs": 1},\n  "train": {\n    "jobs": 1,\n    "pin": false\n  }\n}'
    code = """
    with open(args.config) as file:
        own = json.load(file)["train"]
    DataLoader(rows, num_workers=own["jobs"], pin_memory=own.get("pin"))
    """
    project.write({"train.py": FLAGS + code, "own.json": text})
    shown = project.follow("python train.py --config own.json", FOUR | {"pin_memory": True})
    assert shown == 'own.json:4:  "jobs": 4,\nown.json:5:  "pin": true'


OVERWRITING = """
    for key, value in json.load(open("own.json")).items():
        setattr(args, key, value)
    DataLoader(rows, num_workers=args.workers)
"""


def test_a_file_that_overrides_the_flag_is_named(project):
    project.write({"train.py": FLAGS + OVERWRITING, "own.json": '{"workers": 1}'})
    line, remark = project.follow("python train.py --workers 8", FOUR).split("\n")
    assert line == 'own.json:1:  {"workers": 4}' and "overrides --workers" in remark


def test_two_sources_that_fit_are_both_named_and_neither_is_chosen(project):
    project.write({"train.py": FLAGS + OVERWRITING, "own.json": '{"workers": 0}'})
    line, remark = project.follow("python train.py", FOUR).split("\n")
    assert line.endswith("DataLoader(rows, num_workers=4)") and "from --workers or own.json:1" in remark


@pytest.mark.parametrize(
    ("code", "line", "remark"),
    [
        (
            "if args.batch_size:\n        args.workers = 0\n    n = args.workers",
            "args.workers = 4",
            "overrides --workers",
        ),
        ("n = min(args.workers, 2)", "num_workers=4)", "No value of --workers gives num_workers=4"),
        (
            "if args.workers > 2:\n        args.workers = 2\n    n = args.workers",
            "num_workers=4)",
            "No value of --workers",
        ),
        ("n = args.workers // int(open('/dev/null').read() or 8)", "num_workers=4)", "It is not known what --workers"),
    ],
)
def test_a_flag_that_cannot_give_the_value_is_not_advised(project, code, line, remark):
    project.write(FLAGS + f"    {code}\n    DataLoader(rows, num_workers=n)")
    shown = project.follow("python train.py --workers 8", FOUR).split("\n")
    assert shown[0].endswith(line) and remark in shown[1]


@pytest.mark.parametrize(
    "code", [PLAIN.replace("parse_args()", "parse_args([])"), PLAIN.replace("=args.workers", "=args.batch_size")]
)
def test_a_flag_that_is_not_read_or_means_something_else_is_left_alone(project, code):
    project.write(code)
    assert project.follow("python train.py", FOUR).startswith("train.py:7:  DataLoader(rows, num_workers=4)")


def test_none_of_the_programs_code_is_run_and_none_of_its_objects_kept(project):
    project.write("""
        import gc, weakref
        calls = []
        class Config:
            workers = property(lambda self: calls.append("get") or 0)
            def __getattr__(self, name): calls.append(name)
            def __eq__(self, other): calls.append("eq")
            def __bool__(self): calls.append("bool")
        def main():
            config, model = Config(), Config()
            alive = weakref.ref(model)
            DataLoader(rows, num_workers=config.workers if model is not None else 1)
            del model
            assert alive() is None and calls in ([], ["get"]), calls
        gc.disable()
        main()
    """)
    assert "num_workers=4" in project.follow("python train.py", FOUR)
