"""We replace only what we wrote."""

import shutil
from pathlib import Path

import pytest
import samples
from samples import train

import hoplight
from hoplight.messages import UserError

QUICK = ["--trainer.max_epochs=1", "--trainer.logger=false"]
COMMANDS = {
    "train": lambda: train(*QUICK, out="mine"),
    "evaluate": lambda: samples.commands.evaluate([*QUICK, "--folds=1", "--workers=1", "--out=mine"]),
    "tune": lambda: samples.commands.tune([*QUICK, "--trials=1", "--workers=1", "--out=mine"]),
    "explain": lambda: hoplight.explain(train(*QUICK, out="run")["out"], item=0, out="mine"),
}


@pytest.mark.parametrize("command", COMMANDS)
def test_no_file_of_a_command_replaces_a_users(command):
    run = COMMANDS[command]
    run()
    run()
    inner = ("trials/", "mutag/gcn/", "mutag/no-edges/", ".", "events", "mutag/.")
    written = [str(path.relative_to("mine")) for path in Path("mine").rglob("*") if path.is_file()]
    written = [name for name in written if not name.startswith(inner)]
    assert len(written) >= 3
    for name in written:
        shutil.rmtree("mine")
        theirs = Path("mine", name)
        theirs.parent.mkdir(parents=True)
        theirs.write_text("notes: precious")
        with pytest.raises(UserError, match=name):
            run()
        assert theirs.read_text() == "notes: precious"


@pytest.mark.parametrize(("command", "name"), [("evaluate", "summary.tex"), ("tune", "best.yaml")])
def test_an_edited_report_is_kept(command, name):
    COMMANDS[command]()
    Path("mine", name).write_text("# Edited for the paper.")
    with pytest.raises(UserError, match=f"{name} has been edited"):
        COMMANDS[command]()
    Path("mine", name).unlink()
    COMMANDS[command]()


def test_predictions_replace_only_predictions(monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    files = samples.tables()
    train("--data=table", *QUICK, data=files, out="run")
    for name in "nodes.csv", "edges.csv":
        shutil.copy(name, f"new_{name}")
    Path("theirs.csv").write_text("id,prediction\n1,cat\n")
    new = ["--data.nodes=new_nodes.csv", "--data.edges=new_edges.csv"]
    for name in "nodes.csv", "~/new_nodes.csv", "run/checkpoints/best.ckpt", "run/config.yaml", "theirs.csv", "run":
        with pytest.raises(UserError, match="would be overwritten"):
            hoplight.predict("run", new, out=name)
    for name in "p.csv", "p.tsv.gz", "p.parquet":
        for embeddings in True, False:
            hoplight.predict("run", out=name, embeddings=embeddings)
