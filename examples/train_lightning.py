"""A Lightning run that stops in the middle of an epoch and goes on from its checkpoint."""

import tempfile

import lightning
import torch
from torch.utils.data import TensorDataset

from batchloom.torch import DataLoader  # in place of torch.utils.data

torch.manual_seed(0)
features = torch.randn(640, 8)
dataset = TensorDataset(features, features @ torch.randn(8, 1))
losses = []


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 1)

    def training_step(self, batch):
        loss = torch.nn.functional.mse_loss(self.linear(batch[0]), batch[1])
        losses.append(loss.item())
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.03)


def fit(folder, steps, checkpoint=None):
    saving = lightning.pytorch.callbacks.ModelCheckpoint(folder, every_n_train_steps=10, save_last=True)
    trainer = lightning.Trainer(max_steps=steps, devices=1, callbacks=[saving], logger=False, enable_progress_bar=False)
    trainer.fit(Regression(), DataLoader(dataset, batch_size=32, shuffle=True), ckpt_path=checkpoint)
    return saving.last_model_path


with tempfile.TemporaryDirectory() as folder:
    fit(folder, 60, checkpoint=fit(folder, 30))  # an epoch has 20 steps
print(f"{len(losses)} steps: loss {losses[0]:.4f} at the first, {losses[-1]:.4f} at the last")
assert len(losses) == 60 and losses[-1] < losses[0] / 10
