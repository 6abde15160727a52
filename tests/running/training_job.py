"""Trains under torchrun with a checkpoint at every step, and at one step hangs, to be killed there."""

import json
import sys
import time
from pathlib import Path

import torch
import torch.distributed as distributed

import batchloom as bl

path, fatal_step = Path(sys.argv[1]), int(sys.argv[2])
distributed.init_process_group("gloo")
samples = bl.Dataset.range(500).shuffle().filter(lambda n: n % 5).map(lambda n: {"id": n, "x": [1.0] * (n % 7 + 1)})
loader = bl.DataLoader(samples.bucket_batch(max_tokens=40), shard="auto", seed=0, num_workers=1)
model, trained = torch.nn.Linear(1, 1), []
if path.exists():
    saved = json.loads(path.read_text())
    loader.load_state_dict(saved["loader"])
    model.load_state_dict({name: torch.tensor(value) for name, value in saved["model"].items()})
    trained = saved["trained"]
parallel, optimiser = torch.nn.parallel.DistributedDataParallel(model), torch.optim.SGD(model.parameters(), 0.01)

for step, batch in enumerate(loader):
    optimiser.zero_grad()
    parallel(torch.tensor(batch["x"]).float()[..., None]).square().mean().backward()
    optimiser.step()
    if step == fatal_step:
        path.with_name("stuck").touch()
        time.sleep(600)
    by_rank = [None] * distributed.get_world_size()
    distributed.all_gather_object(by_rank, batch["id"].tolist())
    trained += [number for numbers in by_rank for number in numbers]
    if distributed.get_rank() == 0:
        weights = {name: value.tolist() for name, value in model.state_dict().items()}
        path.write_text(json.dumps({"loader": loader.state_dict(), "model": weights, "trained": trained}))
distributed.destroy_process_group()
