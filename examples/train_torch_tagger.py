"""A PyTorch tagger on padded batches. It learns to mark each token that follows a 1."""

import numpy as np
import torch
from torch import nn

import batchloom as bl

rng = np.random.default_rng(0)
sentences = [rng.integers(1, 6, rng.integers(3, 30)) for _ in range(1000)]
tags = [np.append(0, tokens[:-1] == 1) for tokens in sentences]

device = "cuda" if torch.cuda.is_available() else "cpu"
batches = bl.ArrayDataset(sentences, tags).shuffle().padded_batch(32, pad=(0, -100))
loader = bl.DataLoader(batches, seed=0, to="torch", device=device)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(6, 16, padding_idx=0)
        self.context = nn.Conv1d(16, 2, kernel_size=3, padding=1)

    def forward(self, tokens):
        return self.context(self.embedding(tokens).transpose(1, 2))


torch.manual_seed(0)
torch.set_num_threads(1)  # more would only slow so small a model
model = Tagger().to(device)
optimizer = torch.optim.Adam(model.parameters(), 0.01)
losses = []
for epoch in range(3):
    total = 0.0
    for tokens, labels in loader:
        loss = nn.functional.cross_entropy(model(tokens), labels)  # it ignores -100
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    losses.append(total / len(loader))
    print(f"epoch {epoch}: loss {losses[-1]:.4f}")
assert losses[-1] < losses[0] / 2
