"""The drop-in against torch's own loader."""

import copy
import inspect
import pickle
import random
from functools import partial
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils import data

import batchloom.torch
from batchloom.torch import DataLoader
from tests.checks import message, output_of
from tests.frameworks import datasets as made
from tests.frameworks.datasets import SAMPLES, Counting, Made, same, seed_all


def drawn_dataset(rng, size, workers):
    kind = rng.choice(["tensors", "tensors", "subset", "split", "doubled", "made", "made", "many", "list", "joined"])
    make = SAMPLES[rng.choice(sorted(SAMPLES))]
    tensors = torch.randn(3, size).T, torch.arange(size), torch.randn(size, 2, 2).to(torch.bfloat16)
    if kind == "subset":
        indices = [rng.randrange(-size, size) for _ in range(size)]
        inner = data.Subset(rng.choice([data.TensorDataset(*tensors), Made(size, make)]), range(size - 1, -1, -1))
        return data.Subset(inner, rng.choice([list, np.array, torch.tensor])(indices))
    if kind == "split":
        return data.random_split(data.TensorDataset(*(each.repeat_interleave(2, 0) for each in tensors)), [size] * 2)[1]
    return {
        "tensors": data.TensorDataset(*tensors[: rng.randint(1, 3)]),
        "doubled": made.Doubled(*tensors),
        "made": Made(size, make if workers or rng.random() < 0.7 else made.noisy),
        "many": made.ReadsMany(size, make),
        "list": list(map(make, range(size))),
        "joined": Made(size // 2, make) + Made(size - size // 2, make),
    }[kind]


def drawn_case(seed, workers):
    rng, size = random.Random(seed), random.Random(~seed).choice([1, 2, 7, 12, 24, 45])
    generator = rng.choice([None, torch.Generator().manual_seed(seed)])
    options = {"batch_size": rng.choice([None, 1, 2, 3, 4, 8, 64]), "generator": generator, "num_workers": workers}
    options["drop_last"] = options["batch_size"] is not None and rng.random() < 0.3
    options["collate_fn"] = rng.choice([None, None, None, data.default_convert, repr])
    if workers:
        options |= {"prefetch_factor": rng.choice([None, 1, 3]), "persistent_workers": rng.random() < 0.5}
    if rng.random() < 0.1:
        return Counting(size, SAMPLES[rng.choice(sorted(SAMPLES))]), options
    dataset = drawn_dataset(rng, size, workers)
    orders = [
        {},
        *[{"shuffle": True}] * 4,
        {"sampler": data.RandomSampler(dataset, rng.random() < 0.5, rng.randint(1, 70), generator)},
        {"sampler": data.WeightedRandomSampler([1.0] * size, 9, generator=generator)},
        {"sampler": data.SubsetRandomSampler(range(0, size, 2), generator)},
        {"sampler": data.DistributedSampler(dataset, 2, 1)},
        {"sampler": [-1, 0, 0]},
        {"sampler": made.Lazy(size, generator)},
        {"sampler": made.Eager(size, generator)},
        {"sampler": made.SelfCounting(size)},
        {"batch_sampler": made.Uneven(size), "batch_size": 1, "drop_last": False},
    ]
    if isinstance(dataset, data.TensorDataset):
        batches = data.BatchSampler(data.RandomSampler(dataset, generator=generator), 4, rng.random() < 0.5)
        orders += [{"sampler": batches, "batch_size": None, "drop_last": False}] * 2
    return dataset, options | rng.choice(orders)


def training(kind, seed, workers):
    """Three epochs, some cut short, of a loop that draws from the same generators as its loader."""
    seed_all(seed)
    dataset, options = drawn_case(seed, workers)
    loader, rng = kind(dataset, **options), random.Random(seed)
    seen = [] if isinstance(dataset, Counting) else [len(loader)]
    for _ in range(3):
        batches = iter(loader)
        seen.append(torch.rand(()).item())
        for batch in islice(batches, rng.choice([None, None, 0, 1, 3, 6])):
            seen += same(batch), torch.rand((), generator=options["generator"]).item(), random.random()
    return seen


@pytest.mark.parametrize("seeds", [range(start, start + 150) for start in range(0, 450, 150)], ids=str)
def test_it_gives_the_batches_of_torch_and_leaves_the_generators_as_torch_does(seeds):
    for seed in seeds:
        assert training(DataLoader, seed, 0) == training(data.DataLoader, seed, 0), seed


@pytest.mark.filterwarnings("ignore:.*fork")
def test_with_workers_too():
    for seed in range(8):
        assert training(DataLoader, seed, 2) == training(data.DataLoader, seed, 2), seed


def test_it_is_a_torch_loader_with_the_same_signature():
    assert issubclass(DataLoader, data.DataLoader)
    assert inspect.signature(DataLoader) == inspect.signature(data.DataLoader)
    assert DataLoader[int] is not None
    assert batchloom.torch.TensorDataset is data.TensorDataset
    assert len(iter(DataLoader(range(5), 2))) == 3


@pytest.mark.parametrize(
    "dataset, options",
    [
        (range(4), {"batch_size": 0}),
        (range(4), {"batch_size": 2.0}),
        (range(4), {"num_workers": -1}),
        (range(4), {"timeout": -1}),
        (range(4), {"timeout": 1}),
        (range(4), {"prefetch_factor": 2}),
        (range(4), {"prefetch_factor": 0, "num_workers": 1}),
        (range(4), {"persistent_workers": True}),
        (range(4), {"shuffle": True, "sampler": [0]}),
        (range(4), {"batch_size": 2, "batch_sampler": [[0]]}),
        (range(4), {"batch_size": None, "drop_last": True}),
        (range(4), {"multiprocessing_context": "spawn"}),
        (range(4), {"sampler": [9]}),
        (range(4), {"batch_sampler": [[]]}),
        ([], {"shuffle": True}),
        (3, {}),
        (Counting(3), {"shuffle": True}),
        ([None], {}),
        ([np.array(["a"])], {}),
        ([2**70], {}),
        ([[1], [1, 2]], {"batch_size": 2}),
        ([np.zeros(1), np.zeros(2)], {"batch_size": 2}),
        (data.TensorDataset(torch.arange(3)), {"sampler": [0, 3]}),
        (data.TensorDataset(torch.arange(3)), {"sampler": [0.5]}),
        (data.Subset(data.TensorDataset(torch.arange(3)), [0, 3]), {}),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else type(value).__name__,
)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # from torch, after it has raised
def test_wrong_arguments_raise_what_torch_raises(dataset, options):
    with pytest.raises(Exception) as theirs:
        list(data.DataLoader(dataset, **options))
    with pytest.raises(theirs.type) as ours:
        list(DataLoader(dataset, **options))
    assert str(ours.value) == str(theirs.value)


@pytest.mark.parametrize(
    "dataset, options",
    [
        ({"a": 1, "b": 2}, {"sampler": ["b", "a"]}),
        ({(0, 1): 1.0}, {"sampler": [(0, 1)], "batch_size": None}),
        (data.TensorDataset(torch.ones(4, 2, requires_grad=True)), {"batch_size": 2}),
        (data.TensorDataset(torch.ones(4, 2, dtype=torch.cfloat).conj()), {"batch_size": 2}),
        (data.TensorDataset(torch.ones(4, 0), torch.ones(1).expand(4, 3)), {"batch_size": 3}),
        (data.TensorDataset(torch.ones(0, 2)), {}),
        (data.TensorDataset(torch.arange(2)), {"batch_size": 5, "drop_last": True}),
        (data.TensorDataset(torch.arange(4)), {"batch_sampler": [torch.tensor([3, 1]), (0, 2), [True, True]]}),
        (data.StackDataset(a=range(3), b="xyz"), {"batch_size": 2}),
        (data.datapipes.iter.IterableWrapper(range(9)).shuffle(), {"batch_size": 2, "shuffle": True}),
        (data.datapipes.map.SequenceWrapper(range(9)), {"batch_size": 2, "shuffle": True}),
        (range(10**15), {"batch_size": 2}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_unusual_datasets_and_indices(dataset, options):
    def batches(kind):
        torch.manual_seed(0)
        return same(list(islice(kind(dataset, **options), 9)))

    assert batches(DataLoader) == batches(data.DataLoader)


def test_a_tensor_dataset_is_gathered_and_its_batches_are_the_users(monkeypatch):
    rows = torch.arange(40)
    monkeypatch.setattr(data.TensorDataset, "__getitem__", None)
    loader = DataLoader(data.random_split(data.TensorDataset(rows), [0.5, 0.5])[0], 4, num_workers=2)
    batches = [batch for (batch,) in loader]
    expected = torch.cat(batches).tolist()
    batches[0].zero_()
    assert rows.tolist() == list(range(40)) and torch.cat(batches).tolist()[4:] == expected[4:]
    rows += 100
    assert [row for (batch,) in loader for row in batch.tolist()] == [row + 100 for row in expected]


def test_types_registered_with_the_default_collation_are_kept(monkeypatch):
    monkeypatch.setitem(data._utils.collate.default_collate_fn_map, torch.Tensor, lambda batch, **_: len(batch))
    assert list(DataLoader(data.TensorDataset(torch.arange(3)), 2)) == [[2], [1]]
    assert list(DataLoader(np.zeros((3, 2)), 2)) == [2, 1]


@pytest.mark.parametrize(
    "dataset, place",
    [
        (Made(8, made.fails_at_5), "Made.__getitem__, at sample 5"),
        (data.Subset(Made(9, made.fails_at_5), range(8)), "at sample 5"),
        (data.StackDataset(Made(8, made.fails_at_5)), "at sample 5"),
        (Counting(8, made.fails_at_5), "Counting.__iter__, at sample 5"),
    ],
)
def test_an_error_names_its_sample_and_the_iterator_goes_on(dataset, place):
    batches = iter(DataLoader(dataset, 2))
    next(batches), next(batches)
    with pytest.raises(KeyError) as caught:
        next(batches)
    assert place in message(caught)
    assert np.ravel(list(batches)).tolist() == [6, 7]


def test_an_error_in_collation_names_the_batch():
    with pytest.raises(RuntimeError, match="equal size") as caught:
        list(DataLoader([torch.zeros(1)] * 3 + [torch.zeros(2)], 2))
    assert "samples [2, 3]" in message(caught)


def test_stop_iteration_from_a_dataset_is_no_short_epoch():
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(DataLoader(Made(3, lambda index: next(iter(())))))


def test_a_used_loader_can_be_copied():
    loader = DataLoader(Made(4, partial(pow, 2)), 2)
    next(iter(loader))
    for other in copy.deepcopy(loader), pickle.loads(pickle.dumps(loader)):
        assert torch.cat(list(other)).tolist() == [1, 2, 4, 8]


@pytest.mark.skipif(torch.accelerator.is_available(), reason="there is an accelerator")
def test_pin_memory_with_no_accelerator_warns_as_torch_does():
    with pytest.warns(UserWarning, match="no accelerator is found"):
        assert len(list(DataLoader(range(4), 2, pin_memory=True))) == 2


def test_a_missing_framework_names_its_extra():
    program = """
        import sys
        sys.modules.update(dict.fromkeys(["torch", "jax", "tensorflow", "keras"]))
        import batchloom as bl
        uses = [lambda to=to: bl.DataLoader([1], to=to) for to in ("torch", "jax", "tensorflow")]
        for use in [*uses, bl.DataLoader([1]).as_keras, lambda: __import__("batchloom.torch")]:
            try:
                use()
            except ImportError as error:
                print(str(error).split()[-1])
    """
    extras = "torch", "jax", "tensorflow", "keras", "torch"
    assert output_of(program).split() == [f"'batchloom[{extra}]'" for extra in extras]
