"""--compile. The tests trace the models, and leave the generation of code to the benchmarks."""

from functools import partial

import pytest
import pytorch_lightning as pl
import samples
import torch
from torch._dynamo.testing import CompileCounter


@pytest.mark.parametrize("model", ["torch_geometric.nn.GraphConv", "custom.Net", "gatv2"])
def test_compiled_training_is_the_same_and_new_sizes_compile_nothing(model, monkeypatch):
    counter, counts = CompileCounter(), []

    class Count(pl.Callback):
        def on_train_batch_end(self, *_):
            counts.append(counter.frame_count)

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=counter))
    flags = [f"--model={model}", "--model.dropout=0", "--trainer.logger=false"]
    compiled = samples.train(*flags, "--compile=true", callbacks=[Count()])
    assert compiled["metrics"] == pytest.approx(samples.train(*flags)["metrics"], abs=1e-4)
    first_epoch, second_epoch = counts[:5], counts[5:]  # The validation between them needs its own program.
    assert len(set(first_epoch)) == len(set(second_epoch)) == 1 and counts[0] > 0
