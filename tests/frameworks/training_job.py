"""Training with checkpoints. As a program, given a folder and a step, it kills runs there, then trains on ranks."""

import logging
import os
import signal
import sys
import warnings
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import TensorDataset

import batchloom as bl
from batchloom.torch import DataLoader

EPOCHS = 3
ROWS = torch.linspace(-1, 1, 44).reshape(11, 4)
TARGETS = torch.arange(11.0)[:, None]


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return ((ROWS[row], TARGETS[row]) for row in torch.randperm(11).tolist())


class Noisy(TensorDataset):
    def __getitem__(self, index):
        return tuple(field + torch.rand(()) for field in super().__getitem__(index))


def samples():
    return bl.ArrayDataset(ROWS.numpy(), TARGETS.numpy()).shuffle()


LOADERS = {
    "own": lambda: bl.DataLoader(samples(), 3, seed=0, shard="auto", to="torch"),
    "own, no length": lambda: bl.DataLoader(samples().filter(lambda _, y: y != 4), 3, seed=0, to="torch"),
    "drop-in": lambda: DataLoader(TensorDataset(ROWS, TARGETS), 3, shuffle=True),
    "drop-in, generator": lambda: DataLoader(
        TensorDataset(ROWS, TARGETS), 3, shuffle=True, num_workers=1, generator=torch.Generator().manual_seed(0)
    ),
    "drop-in, stream": lambda: DataLoader(Stream(), 3),
    "drop-in, workers": lambda: DataLoader(
        Noisy(ROWS, TARGETS), 3, shuffle=True, num_workers=2, persistent_workers=True
    ),
}


class Model(lightning.LightningModule):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Dropout(dropout), torch.nn.Linear(4, 1))

    def training_step(self, batch):
        return torch.nn.functional.mse_loss(self.layers(batch[0]), batch[1])

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05, momentum=0.9)

    def weights(self):
        return torch.nn.utils.parameters_to_vector(self.parameters()).tolist()


def with_lightning(name, callbacks, checkpoint=None, validate=False, dropout=0.0, **options):
    torch.manual_seed(0 if checkpoint is None else 1)
    model = Model(dropout)
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=-1 if "max_steps" in options else EPOCHS,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        enable_checkpointing=bool(callbacks),
        callbacks=callbacks,
        **options,
    )
    validation = bl.DataLoader(samples(), 6, to="torch") if validate else None
    trainer.fit(model, LOADERS[name](), validation, ckpt_path=checkpoint)
    return model.weights()


def by_hand(name, path, after_step=lambda: None):
    """The drop-in's state holds torch's generator, so a run with it may use dropout."""
    torch.manual_seed(int(path.exists()))
    model, loader, first = Model(dropout=0.2 * (name == "drop-in")), LOADERS[name](), 0
    parts = {"model": model, "optimizer": model.configure_optimizers(), "loader": loader}
    if path.exists():
        saved = torch.load(path)
        first = saved["epoch"]
        for key, part in parts.items():
            part.load_state_dict(saved[key])
    for epoch in range(first, EPOCHS):
        for batch in loader:
            model.zero_grad()
            model.training_step(batch).backward()
            parts["optimizer"].step()
            torch.save({"epoch": epoch} | {key: part.state_dict() for key, part in parts.items()}, path)
            after_step()
    return model.weights()


def run(trainer, name, folder, after_step=lambda: None):
    folder.mkdir(exist_ok=True)
    if trainer == "by hand":
        return by_hand(name, folder / "checkpoint", after_step)
    last = folder / "last.ckpt"
    callbacks = [
        ModelCheckpoint(folder, every_n_train_steps=1, save_last=True),
        lightning.pytorch.callbacks.LambdaCallback(on_train_batch_start=lambda *_: after_step()),
    ]
    return with_lightning(name, callbacks, last if last.exists() else None, dropout=0.2 * (name == "drop-in"))


def on_two_ranks(name, folder):
    """Whether a run that is resumed in the middle of an epoch ends as an unbroken one."""
    options = {"devices": 2, "strategy": "ddp_fork"}
    unbroken = with_lightning(name, [ModelCheckpoint(folder, every_n_train_steps=3, save_top_k=-1)], **options)
    return with_lightning(name, [], folder / "epoch=1-step=3.ckpt", **options) == unbroken


KILLED = [(trainer, name) for trainer in ("by hand", "lightning") for name in ("own", "drop-in")]

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    torch.set_num_threads(1)
    for case in KILLED:
        if not (child := os.fork()):  # so that each run need not import Lightning again
            steps = iter(range(int(sys.argv[2]), -1, -1))
            run(
                *case,
                Path(sys.argv[1], " ".join(case)),
                lambda steps=steps: next(steps) or os.kill(os.getpid(), signal.SIGKILL),
            )
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    for name in "own", "drop-in":
        print(on_two_ranks(name, Path(sys.argv[1], name)), flush=True)
