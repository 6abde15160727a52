"""A forecast of the next hour from the last day. The series is split by time first, and only then cut into windows."""

import numpy as np
import torch
from torch import nn

import batchloom as bl

hours = np.arange(5000)
load = np.sin(hours * 2 * np.pi / 24) + np.random.default_rng(0).normal(0, 0.1, len(hours))

past, future = bl.ArrayDataset(load.astype(np.float32)).split([0.8, 0.2], shuffle=False)
train, valid = (part.window(25).map(lambda runs: (runs[:, :-1], runs[:, -1:]), batched=True) for part in (past, future))

torch.manual_seed(0)
torch.set_num_threads(1)  # more would only slow so small a model
model = nn.Linear(24, 1)
optimizer = torch.optim.Adam(model.parameters(), 0.01)
loader = bl.DataLoader(train, batch_size=64, shuffle=True, seed=0, to="torch")
days, answers = bl.DataLoader(valid, batch_size=len(valid), to="torch").peek()
for epoch in range(3):
    for inputs, targets in loader:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
    error = nn.functional.mse_loss(model(days), answers).item()
    print(f"epoch {epoch}: error {error:.4f} on later hours")
assert error < nn.functional.mse_loss(days[:, -1:], answers).item() / 2  # that of repeating the last hour
