"""Each library is a stand-in here, with the names and the shapes that the search relies on."""

FOUR = {"num_workers": 4}

HYDRA = """
    class DictConfig:
        def __init__(self, content):
            self._content = {key: DictConfig(part) if type(part) is dict else part for key, part in content.items()}
    def run_job(content, classes):
        config = DictConfig(content)
        for word in sys.argv[1:]:
            table, key, value = word.replace("=", ".").split(".")
            content[table][key] = config._content[table]._content[key] = int(value)
        own = dict(content["data"])
        classes[own.pop("_target_")](**own).loader()
"""


def test_hydra_names_the_table_that_builds_the_object(project):
    code = """
        import hydra
        class Data:
            def __init__(self, num_workers): self.num_workers = num_workers
            def loader(self): return DataLoader(rows, num_workers=self.num_workers)
        config = {"search": {"num_workers": 0}, "data": {"_target_": "own.Data", "num_workers": 0}}
        hydra.run_job(json.loads(json.dumps(config)), {"own.Data": Data})
    """
    project.write({"site-packages/hydra.py": HYDRA, "train.py": code})
    assert project.follow("python train.py", FOUR) == "python train.py data.num_workers=4"
    assert project.follow("python train.py data.num_workers=1", FOUR) == "python train.py data.num_workers=4"


MMENGINE = """
    import runpy, types
    class DictAction(argparse._StoreAction):
        pass
    class Runner:
        def load(self, file, options):
            tables = runpy.run_path(file)
            for word in options or ():
                exec("tables[%r][%r] = %s" % tuple(word.replace("=", ".").split(".")))
            self.cfg = types.SimpleNamespace(_cfg_dict=tables, _filename=file)
            return self
        def build_train_loop(self):
            own = json.loads(json.dumps(self.cfg._cfg_dict["train_dataloader"]))
            return DataLoader(rows, **own)
"""
TRAIN = """
    from mmengine import *
    parser = argparse.ArgumentParser()
    parser.add_argument("config")
    parser.add_argument("--cfg-options", nargs="+", action=DictAction)
    args = parser.parse_args()
    Runner().load(args.config, args.cfg_options).build_train_loop()
"""
CONFIG = "val_dataloader = dict(num_workers=0)\ntrain_dataloader = dict(\n    num_workers=0,\n)"
KEPT = FOUR | {"persistent_workers": True}


def test_mmengine_takes_its_overrides_after_one_flag(project):
    project.write({"site-packages/mmengine.py": MMENGINE, "train.py": TRAIN, "own.py": CONFIG})
    added = "--cfg-options train_dataloader.num_workers=4 train_dataloader.persistent_workers=True"
    assert project.follow("python train.py own.py", KEPT) == f"python train.py own.py {added}"
    given = "python train.py own.py --cfg-options train_dataloader.batch_size=2"
    assert project.follow(given, KEPT) == f"python train.py own.py {added} train_dataloader.batch_size=2"


def test_mmengines_configuration_is_edited_where_the_script_has_no_such_flag(project):
    project.write({"site-packages/mmengine.py": MMENGINE, "train.py": TRAIN.replace(", action=DictAction", "")})
    project.write({"own.py": CONFIG})
    assert project.follow("python train.py own.py", KEPT) == "own.py:4:  num_workers=4, persistent_workers=True,"


ULTRALYTICS = """
    def train(**given):
        settings = json.loads(json.dumps({"workers": 0, **given}))
        return DataLoader(rows, num_workers=settings["workers"])
    def entrypoint():
        train(**{word.split("=")[0]: int(word.split("=")[1]) for word in sys.argv[1:]})
"""


def test_ultralytics_takes_workers_from_its_command_or_as_a_keyword(project):
    project.write({"site-packages/ultralytics.py": ULTRALYTICS, "own.py": "import ultralytics\nultralytics.train()"})
    project.write({"site-packages/yolo.py": "import ultralytics\nultralytics.entrypoint()"})
    assert project.follow("python site-packages/yolo.py epochs=2", FOUR).endswith("yolo.py epochs=2 workers=4")
    assert project.follow("python own.py", FOUR) == "own.py:3:  ultralytics.train(workers=4)"
