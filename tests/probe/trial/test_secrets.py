import json
import shlex
from pathlib import Path

import pytest

from simloader.masking import mask, mask_command


@pytest.mark.parametrize(
    "typed",
    [
        "--hf-token S3CR",
        "--api_key=S3CR",
        "--secretkey S3CR --pw S3CR --api_keys S3CR --opts TOKEN S3CR",
        "'db.password=two S3CR' --store '{key: S3CR, secret: S3CR}'",
        "bash -c 'wandb login S3CR && python a.py --token \\\n S3CR'",
        "--wandb-key S3CR",
        "--password 'two S3CR words'",
        "--db-password='two S3CR words'",
        "logger.wandb.apiKey=S3CR",
        "AWS_SECRET_ACCESS_KEY=a/S3CR+b",
        "--cfg-options AUTH.TOKEN S3CR",
        "https://user:S3CR@data.invalid/a",
        "s3://id:a/S3CR@x@bucket/a",
        "https://S3CR@git.invalid/a.git",
        "'https://u:S3CR@data.invalid/a.tar?X-Amz-Signature=S3CR&sig=S3CR'",
        """--options '{"secret": "S3CR", "anon": false}'""",
        "--shards \"pipe:curl -H 'Authorization: Bearer S3CR' -u me:S3CR x\"",
        "bash -c 'HF_TOKEN=S3CR python train.py --token \"a S3CR\"'",
        "--name hf_" + "S3CR" * 9,
    ],
)
def test_a_secret_is_masked(typed):
    masked = mask_command(["python", "train.py", *shlex.split(typed), "--lr", "0.1"])
    assert "S3CR" not in " ".join(masked) and masked[-2:] == ["--lr", "0.1"] and mask_command(masked) == masked


@pytest.mark.parametrize(
    "typed",
    [
        "python -u train.py --tokenizer bert-base --max-tokens 4096 --eos_token end --label-key label",
        "--use_auth_token --lr 3e-4 --use-token true --token-file /run/token data.num_workers=8",
        "--data https://data.invalid:8080/train@v1/{000..999}.tar s3://bucket/key hf://datasets/a/b@main",
        "--dataset train.py:loader --config conf/auth.yaml next",
    ],
)
def test_all_else_stays(typed):
    assert mask_command(shlex.split(typed)) == shlex.split(typed) and mask(typed) == typed


def holding(secret):
    return [str(path) for path in Path().rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]


def test_no_secret_is_saved_or_shown(cli, program):
    secrets = ("--hf-token", "ARGSECRET", "--data", "https://user:URLSECRET@data.invalid/train")
    outcomes = [
        cli("calibrate", "--budget", 0.5, "-o", "s.json", "--keep", "kept", "--", *program(setup=""), *secrets),
        cli("report", "s.json", "-o", "r.html"),
    ]
    assert [outcome.status for outcome in outcomes] == [0, 0] and holding("--hf-token")
    assert not holding("SECRET") and not any("SECRET" in outcome.out + outcome.err for outcome in outcomes)


def test_an_error_that_repeats_a_secret_is_masked_in_the_recording(cli, program, monkeypatch):
    monkeypatch.setenv("STORE_PASSWORD", "ENVSECRET")
    failing = "def load(index): raise OSError(f'denied {sys.argv[2]} {os.environ[\"STORE_PASSWORD\"]}')"
    assert cli("record", "-o", "rec", "--", *program(setup=failing), "--token", "ARGSECRET").status == 1
    assert holding("denied ***") and not holding("ARGSECRET") and not holding("ENVSECRET")


def test_a_report_of_an_older_file_is_masked(cli):
    origin = {
        "flags": ["--", "python", "a.py", "--token", "OLDSECRET"],
        "notes": ["At https://a.invalid/?sig=OLDSECRET"],
    }
    Path("../old.json").write_text(json.dumps({"version": 1, "data": {"sample_cpu": "1ms"}, "origin": origin}))
    outcomes = [
        cli("report", "../old.json", "-o", "r.html"),
        cli("tune", "../old.json"),
        cli("validate", "../old.json"),
    ]
    assert holding("a.invalid") and not holding("OLDSECRET")
    assert not any("OLDSECRET" in outcome.out + outcome.err for outcome in outcomes)
