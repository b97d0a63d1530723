"""Presets, precedence, and what a wrong option is told."""

import subprocess
import sys
from pathlib import Path

import pytest
import samples
import yaml
from samples import build, config, train

from hoplight import cli
from hoplight.cli.presets import catalogue
from hoplight.tasks import Task
from hoplight.training.build import build_data


@pytest.mark.parametrize("group", ["data", "experiment"])
def test_every_preset_parses(group):
    for name in catalogue(group):
        model = ["--model=gcn"] if group == "data" else []  # Choosing the default would need the files.
        assert build_data(config(*model, f"--{group}={name}")).folds == 10


def test_a_null_that_overrides_a_preset_is_saved():
    Path("saved.yaml").write_text(config("--data=arxiv", "--model.norm=null").to_yaml())
    assert config("--data=arxiv", "--config=saved.yaml")["model.norm"] is None


def test_an_empty_section_says_nothing():
    Path("mine.yaml").write_text("data:\nmodel:\ntrainer:\n  # max_epochs: 5\n")
    assert config("--config=mine.yaml") == config()


def test_the_reference_networks():
    assert train()["parameters"] == 7122
    assert [block.dropout.p for block in build()[1].network.blocks] == [0.1, 0.1, 0]
    data, task = build("--data=arxiv", f"--data.path={samples.arxiv_zip()}")
    spec = data.spec | {"classes": list(map(str, range(40))), "nodes": {"numbers": ["x"] * 128, "categories": {}}}
    assert sum(weight.numel() for weight in Task(spec, **task.hparams.model_args).parameters()) == 110_120
    arxiv = config("--data=arxiv")
    assert (arxiv["model.lr"], arxiv["model.dropout"], arxiv["trainer.max_epochs"]) == (0.01, 0.5, 500)


def test_precedence_ignores_the_order_of_flags(capsys):
    Path("e.yaml").write_text("data: cora\nmodel: {lr: 0.3, heads: 2, pooling: max}\n")
    Path("c.yaml").write_text("gpus: 2\nmodel.lr: 2e-1\nmodel:\n  dropout: 0.7\n")
    flags = ["--model.dropout=0.9", "--config=c.yaml", "--experiment=e.yaml", "--model=GIN"]
    for order in flags, flags[::-1]:
        with pytest.raises(SystemExit):
            cli.main(["train", *order, "--print_config"])
        config = yaml.safe_load(capsys.readouterr().out)
        model = config["model"]
        assert (model["dropout"], model["lr"], model["heads"], model["pooling"], model["num_layers"]) == (
            0.9,
            0.2,
            2,
            "max",
            2,
        )
        assert (config["gpus"], config["data"]["name"], model["layer"]) == (2, "cora", "hoplight.models.GINLayer")


def test_a_data_or_model_file_builds_on_a_preset():
    Path("mine.yaml").write_text("data: cora\ndata.path: here\n")
    Path("wide.yaml").write_text("model: gin\nmodel.hidden_channels: 99\n")
    parsed = config("--data=mine.yaml", "--model=wide.yaml")
    assert (parsed["data.name"], parsed["data.path"], parsed["model.num_layers"]) == (
        "cora",
        str(Path.cwd() / "here"),
        2,
    )
    assert (parsed["model.layer"], parsed["model.hidden_channels"]) == ("hoplight.models.GINLayer", 99)


@pytest.mark.parametrize(
    ("flags", "widths"),
    [
        ("--model.num_layers=5", [7, 32, 48, 64, 64, 64]),
        ("--model.hidden_channels=8", [7, 8, 8, 8]),
        ("--config=shallow.yaml --model.hidden_channels=[4,5,6,7]", [7, 4, 5, 6, 7]),
    ],
)
def test_widths_and_depth(flags, widths):
    Path("shallow.yaml").write_text("model.num_layers: 2")
    assert build(*flags.split())[1].network.widths == widths


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model.dropuot 0.1", "Did you mean --model.dropout?"),
        ("--max_epochs 3", "Did you mean --trainer.max_epochs?"),
        ("--model gnc", "no model 'gnc'"),
        ("--model torch_geometric.nn.GATv2conv", "Did you mean GATv2Conv?"),
        ("--model os.system", "not a torch.nn.Module"),
        ("--model torch_geometric.nn.ChebConv", "--model.layer_args"),
        ("--model torch_geometric.nn.GCNConv --model.layer_args {cached:\ttrue}", "cached=True"),
        ("--model.lr fast", "--model.lr cannot be 'fast'"),
        ("--model.norm bn", "--model.norm cannot be 'bn'"),
        ("--model.dropout 1", "less than 1"),
        ("--model gat --model.heads 5", "does not divide"),
        ("--model.lr", "needs a value"),
        ("--optimizer SGD --model.lr 0.1", "--optimizer replaces Adam"),
        ("--optimizer Nope", "--optimizer cannot be 'Nope'"),
        ("--optimizer SGD --optimizer.lr -1", "--optimizer"),
        ("--gpus 99", "--gpus is 99"),
        ("--gpus 40 --trainer.accelerator gpu", "40 GPU(s) asked for"),
        ("--data tu --data.path nothing.zip", "nothing.zip does not exist"),
        ("--config nothing.yaml", "Cannot read nothing.yaml"),
        ("--config typo.yaml", "--model.lrr in typo.yaml"),
        ("--data typo.yaml", "typo.yaml names no data"),
        ("--data both.yaml", "Give it as --experiment"),
        ("--config twice.yaml", "sets model twice"),
        ("--data.fanout [5,5,5]", "many graphs"),
        ("--model.lr 1e30", "loss is nan at epoch 0"),
    ],
)
def test_a_fault_is_one_line(flags, message, capsys):
    Path("typo.yaml").write_text("model: {lrr: 1}")
    Path("both.yaml").write_text("data: mutag\nmodel: gin")
    Path("twice.yaml").write_text("model: gin\nmodel: {lr: 1}")
    with pytest.raises(SystemExit) as stopped:
        cli.main(["train", *flags.split(" ")])
    said = capsys.readouterr().err
    assert stopped.value.code == 1 and said.count("\n") == 1 and len(said) < 400 and message in said
    assert not list(Path().rglob("result.json"))


def test_help_is_short_and_needs_no_torch():
    code = "import sys; from hoplight.cli import main, COMMANDS; main(['--help']); [main([c, '-h']) for c in COMMANDS]"
    done = subprocess.run(
        [sys.executable, "-c", f"{code}; sys.exit('torch' in sys.modules)"], capture_output=True, text=True
    )
    assert done.returncode == 0 and "--gpus" in done.stdout and done.stdout.count("\n") < 110
