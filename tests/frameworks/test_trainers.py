"""Real training, in a loop of one's own, Lightning, Accelerate and Transformers."""

import signal
import subprocess
import sys
from itertools import islice

import accelerate
import pytest
import torch
import transformers
from lightning.pytorch.callbacks import ModelCheckpoint

import batchloom as bl
from batchloom.torch import DataLoader
from tests.checks import ROOT
from tests.frameworks import training_job as job
from tests.frameworks.datasets import same

pytestmark = pytest.mark.filterwarnings("ignore")


def test_runs_that_are_killed_and_resumed_end_with_the_weights_of_unbroken_ones_on_two_ranks_too(tmp_path):
    command = [sys.executable, "-m", "tests.frameworks.training_job", tmp_path, "6"]
    assert subprocess.check_output(command, cwd=ROOT, text=True).split() == [str(-signal.SIGKILL)] * 4 + ["True"] * 2
    for case in job.KILLED:
        steps = []
        resumed = job.run(*case, tmp_path / " ".join(case), lambda steps=steps: steps.append(None))
        assert resumed == job.run(*case, tmp_path / f"unbroken {case}"), case
        assert 0 < len(steps) <= 6


@pytest.mark.parametrize(
    "saving, options",
    [
        ({"every_n_train_steps": 1}, {}),
        ({"every_n_train_steps": 1}, {"limit_train_batches": 2}),
        ({}, {}),
        ({}, {"max_steps": 12}),
        ({}, {"validate": True}),
        ({"every_n_train_steps": 1}, {"validate": True}),
        ({"save_on_train_epoch_end": False}, {"validate": True, "val_check_interval": 2}),
    ],
    ids=[
        "every step",
        "short epochs",
        "epoch ends",
        "by steps",
        "with validation",
        "before validation",
        "after validation",
    ],
)
@pytest.mark.parametrize("name", job.LOADERS)
def test_lightning_resumes_exactly_from_every_checkpoint(name, saving, options, tmp_path):
    unbroken = job.with_lightning(name, [ModelCheckpoint(tmp_path, save_top_k=-1, **saving)], **options)
    checkpoints = sorted(tmp_path.glob("epoch=[01]*"))
    assert len(checkpoints) >= 2
    wrong = [each.name for each in checkpoints if job.with_lightning(name, [], each, **options) != unbroken]
    assert not wrong


def test_a_loader_that_lightning_has_made_anew_goes_on_to_the_next_order():
    seen = []

    class Reloading(job.Model):
        def train_dataloader(self):
            return job.LOADERS["own"]()

        def training_step(self, batch):
            seen.append(same(batch))
            return super().training_step(batch)

    options = {"accelerator": "cpu", "barebones": True, "max_epochs": 3, "limit_val_batches": 0}
    job.lightning.Trainer(reload_dataloaders_every_n_epochs=1, **options).fit(Reloading())
    loader = job.LOADERS["own"]()
    assert seen == [same(batch) for _ in range(3) for batch in loader]


def test_lightning_may_go_on_with_other_data_between_epochs(tmp_path, monkeypatch):
    job.with_lightning("own", [ModelCheckpoint(tmp_path, save_top_k=-1)])
    monkeypatch.setattr(job, "samples", lambda: bl.ArrayDataset(job.ROWS[:5], job.TARGETS[:5]))
    with pytest.warns(UserWarning, match="starts anew"):
        job.with_lightning("own", [ModelCheckpoint(tmp_path / "later")], tmp_path / "epoch=0-step=4.ckpt")
    assert [each.name for each in (tmp_path / "later").iterdir()] == ["epoch=2-step=8.ckpt"]


@pytest.mark.parametrize("name", ["own", "drop-in"])
@pytest.mark.parametrize("step", ["epoch=0-step=2", "epoch=0-step=4"])
def test_a_damaged_state_in_a_checkpoint_of_lightning_is_an_error(name, step, tmp_path):
    job.with_lightning(
        name, [ModelCheckpoint(tmp_path, save_top_k=-1, every_n_train_steps=2 * step.endswith("2") or None)]
    )
    checkpoint = torch.load(path := tmp_path / f"{step}.ckpt", weights_only=False)
    checkpoint["loops"]["fit_loop"]["state_dict"]["combined_loader"][0]["seed"] += 1
    torch.save(checkpoint, path)
    with pytest.raises(ValueError, match="damaged"):
        job.with_lightning(name, [], path)


@pytest.mark.parametrize("name", ["own", "drop-in"])
@pytest.mark.parametrize("change", ["attribute", "method"])
def test_a_loop_of_lightning_that_is_not_as_expected_is_an_error(name, change, tmp_path, monkeypatch):
    loop = job.lightning.pytorch.loops._FitLoop
    if change == "method":
        monkeypatch.setattr(
            loop.on_save_checkpoint, "__code__", loop.on_save_checkpoint.__code__.replace(co_name="save")
        )
    else:
        monkeypatch.setattr(loop, "_combined_loader_states_to_load", property(None, lambda *_: None), raising=False)
        monkeypatch.setattr(loop, "_loaded_from_state_dict", property(lambda _: True, lambda *_: None), raising=False)
    with pytest.raises(RuntimeError, match="not as batchloom knows it"):
        job.with_lightning(name, [ModelCheckpoint(tmp_path)])


def test_lightning_predicts_with_a_loader_that_it_has_rebuilt():
    class Echo(job.Model):
        def predict_step(self, batch):
            assert type(self.trainer.predict_dataloaders) is DataLoader
            return batch

    trainer = job.lightning.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    assert torch.cat(trainer.predict(Echo(), DataLoader(range(7), 3))).tolist() == list(range(7))


@pytest.mark.parametrize("rank", [0, 1])
def test_accelerate_prepares_the_drop_in_as_it_does_torchs(rank):
    def batches(kind):
        torch.manual_seed(0)
        loader = kind(job.TensorDataset(job.ROWS, job.TARGETS), 2, shuffle=True)
        whole = accelerate.Accelerator(cpu=True).prepare(loader)
        part = accelerate.data_loader.prepare_data_loader(loader, num_processes=2, process_index=rank)
        return same([list(whole), list(part), list(accelerate.skip_first_batches(whole, 2))])

    assert batches(DataLoader) == batches(torch.utils.data.DataLoader)


def test_accelerate_saves_a_loader_that_is_registered_with_it(tmp_path):
    def registered():
        accelerator = accelerate.Accelerator(cpu=True)
        loader = bl.DataLoader(job.samples(), 2, seed=0, shard="auto", to="torch", device=accelerator.device)
        accelerator.register_for_checkpointing(loader)
        return accelerator, loader

    (saving, loader), (loading, resumed) = registered(), registered()
    batches = iter(loader)
    next(batches)
    saving.save_state(tmp_path)
    loading.load_state(tmp_path)
    assert same(list(resumed)) == same(list(batches))


class Regression(job.Model):
    def forward(self, rows, labels):
        return {"loss": self.training_step((rows, labels))}


class Trainer(transformers.Trainer):
    """As in docs/frameworks.md."""

    def get_train_dataloader(self):
        batches = job.samples().map(lambda rows, labels: {"rows": rows, "labels": labels}).batch(3)
        return bl.DataLoader(batches, seed=self.args.seed, shard="auto", to="torch")

    def get_resumed_dataloader(self, loader, steps):
        loader.set_epoch(int(self.state.epoch))
        return islice(loader, steps, None)


def test_the_transformers_trainer_resumes_exactly(tmp_path):
    def weights(checkpoint=None):
        torch.manual_seed(0)
        model = Regression()
        options = {"save_steps": 2, "learning_rate": 0.1, "disable_tqdm": True, "report_to": "none", "use_cpu": True}
        Trainer(model, transformers.TrainingArguments(tmp_path, num_train_epochs=3, **options)).train(checkpoint)
        return model.weights()

    unbroken = weights()
    assert [weights(str(tmp_path / f"checkpoint-{step}")) for step in (4, 6)] == [unbroken] * 2
