"""A classifier on a CSV file with categories and gaps."""

import csv
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

import batchloom as bl

rng = np.random.default_rng(0)
folder = tempfile.TemporaryDirectory()
with (path := Path(folder.name, "customers.csv")).open("w", newline="") as file:
    rows = csv.writer(file)
    rows.writerow(["plan", "years", "usage", "outcome"])
    for plan, years, usage in zip(
        rng.choice(["free", "home", "firm"], 4000), rng.integers(0, 5, 4000), rng.random(4000), strict=True
    ):
        outcome = "leaves" if usage + years / 4 + (plan == "firm") < 1.2 else "stays"
        rows.writerow([plan, "" if rng.random() < 0.05 else years, "NA" if rng.random() < 0.05 else usage, outcome])

customers = bl.read(path)
plans, outcomes = customers.classes("plan"), customers.classes("outcome")
train, valid = customers.encode("plan", plans).encode("outcome", outcomes).split([0.8, 0.2], stratify="outcome")

# What stands in for a gap is learnt from the training part alone.
typical = {"years": 2, "usage": np.nanmean(train.column("usage"))}
train, valid = (part.fill(typical).stack(["years", "usage"], into="numbers") for part in (train, valid))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.plan, self.numbers = nn.Embedding(len(plans), len(outcomes)), nn.Linear(2, len(outcomes))

    def forward(self, batch):
        return self.plan(batch["plan"]) + self.numbers(batch["numbers"])


torch.manual_seed(0)
torch.set_num_threads(1)  # more would only slow so small a model
model = Model()
optimizer = torch.optim.Adam(model.parameters(), 0.1)
loader = bl.DataLoader(train, batch_size=64, shuffle=True, seed=0, to="torch")
for epoch in range(3):
    for batch in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch), batch["outcome"]).backward()
        optimizer.step()
    batches = bl.DataLoader(valid, batch_size=256, to="torch")
    accuracy = sum((model(batch).argmax(1) == batch["outcome"]).sum().item() for batch in batches) / len(valid)
    print(f"epoch {epoch}: accuracy {accuracy:.1%}")
assert accuracy > 0.9
