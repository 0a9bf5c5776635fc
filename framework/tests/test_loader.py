import itertools
import json
import multiprocessing
from collections import namedtuple

import numpy as np
import pytest

import ferrule
from ferrule import data
from ferrule.data import DataLoader


def numbered(count):
    images = np.random.default_rng(0).integers(256, size=(count, 1, 4, 4), dtype=np.uint8)
    return data.TensorDataset(images, np.arange(count))


class Noisy(data.Dataset):
    """Draws random numbers of its own, sample by sample."""

    def __init__(self, count, broken=None):
        self.count, self.broken = count, broken

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if index == self.broken:
            raise OSError(f"sample {index} is unreadable")
        return ferrule.rand(1, 4, 4), index


def augmented(dataset, **options):
    transform = data.Compose([data.RandomCrop(4, padding=2), data.RandomHorizontalFlip()])
    return DataLoader(dataset, 3, shuffle=True, transform=transform, **options)


def values(batches):
    return [[field.tolist() for field in batch] for batch in batches]


def labels(loader):
    return [batch[1].tolist() for batch in loader]


def workers():
    return [x for x in multiprocessing.active_children() if x.name.startswith("ferrule-loader")]


def test_batches_come_in_order_and_the_last_may_be_short_or_dropped():
    whole, dropping = (DataLoader(numbered(5), 2, drop_last=drop) for drop in (False, True))
    assert (len(whole), labels(whole)) == (3, [[0, 1], [2, 3], [4]])
    assert (len(dropping), labels(dropping)) == (2, [[0, 1], [2, 3]])
    assert labels(DataLoader(numbered(0), 2, shuffle=True)) == []


def test_each_epoch_has_every_sample_once_in_a_new_order():
    loader = DataLoader(numbered(30), 4, shuffle=True, seed=0)
    first, second = (list(itertools.chain(*labels(loader))) for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(30))
    assert (first != second, loader.epoch) == (True, 2)


def test_the_global_seed_decides_and_batches_leave_the_global_generator_alone():
    def epoch(seed):
        ferrule.manual_seed(seed)
        loader = iter(augmented(Noisy(10)))
        before, batches = ferrule.get_rng_state(), values(loader)
        assert ferrule.get_rng_state().equal(before)
        return batches

    assert epoch(1) == epoch(1) != epoch(2)


@pytest.mark.parametrize("dataset", [numbered, Noisy])
@pytest.mark.parametrize("stop", range(1, 9))
def test_a_resumed_run_sees_what_an_unbroken_one_does_whatever_was_prefetched(dataset, stop):
    def run(loader, states):
        for _ in range(loader.epoch, 3):
            for batch in loader:
                states.append(json.dumps(loader.state_dict()))
                yield batch

    states = []
    unbroken = values(run(augmented(dataset(10), seed=1, num_workers=3 * (stop == 4)), states))
    resumed = augmented(dataset(10), seed=2, num_workers=stop % 2)
    resumed.load_state_dict(json.loads(states[stop - 1]))
    assert values(run(resumed, [])) == unbroken[stop:]


def test_a_state_for_other_batches_is_refused_in_mid_epoch_only():
    loader, other = DataLoader(numbered(6), 2), DataLoader(numbered(6), 3)
    for _ in loader:
        with pytest.raises(ValueError, match="with samples_per_step 2, but here that is 3"):
            other.load_state_dict(loader.state_dict())
    other.load_state_dict(loader.state_dict())
    assert other.epoch == 1
    with pytest.raises(ValueError, match=r"expected version 1 .* got version 2"):
        other.load_state_dict(loader.state_dict() | {"version": 2})


def test_the_next_batches_load_while_the_caller_is_busy():
    started = multiprocessing.get_context("fork").Semaphore(0)
    loader = DataLoader(numbered(9), transform=lambda x: started.release() or x, num_workers=1)
    for _ in loader:
        assert all(started.acquire(timeout=30) for _ in range(3))
        break
    assert not started.acquire(block=False)


def test_break_ends_the_workers_and_the_next_loop_is_a_new_epoch():
    loader = DataLoader(Noisy(1000), 2, num_workers=2)
    for _ in loader:
        assert workers()
        break
    assert (workers(), loader.state_dict()["position"]) == ([], 1)
    assert (next(iter(loader))[1].tolist(), loader.epoch) == ([0, 1], 1)


def test_an_error_arrives_in_place_of_its_batch(each_device):
    batches = iter(DataLoader(Noisy(9, broken=5), 2, num_workers=1, device=each_device))
    for expected in ([0, 1], [2, 3]):
        _, found = next(batches)
        assert (found.tolist(), found.device.type) == (expected, each_device)
    with pytest.raises(OSError, match="sample 5 is unreadable"):
        next(batches)
    assert workers() == []


@pytest.mark.parametrize("dataset", [numbered, Noisy])
def test_shards_deal_out_each_batch_and_the_last_may_be_empty(dataset):
    whole = labels(DataLoader(dataset(14), 6, shuffle=True, seed=3))
    for rank in range(3):
        shard = list(DataLoader(dataset(14), 2, shuffle=True, seed=3, shard=(rank, 3)))
        assert labels(shard) == [batch[rank::3] for batch in whole]
    assert shard[-1][0].shape == (0, 1, 4, 4)


def test_samples_are_collated_field_by_field():
    Pair = namedtuple("Pair", "weight name")
    samples = [{"x": np.full(2, i, np.int16), "y": Pair(i / 2, f"n{i}")} for i in range(2)]
    (batch,) = DataLoader(samples, 2)
    assert (batch["x"].tolist(), batch["x"].dtype) == ([[0, 0], [1, 1]], ferrule.int16)
    assert (batch["y"].weight.tolist(), batch["y"].name) == ([0, 0.5], ("n0", "n1"))


def test_an_empty_batch_keeps_its_fields():
    def last(samples, **options):
        return list(DataLoader(samples, shard=(1, 2), **options))[-1]

    assert [field.shape for field in last([(1.5,)])] == [(0,)]
    assert [len(field) for field in last([(1, "name")])] == [0, 0]
    assert last(["name"]) == last([ferrule.ones(2)], collate_fn=list) == []


def test_ragged_samples_need_a_collate_fn():
    ragged = [ferrule.ones(2), ferrule.ones(3)]
    with pytest.raises(ValueError, match=r"shapes \(2,\) and \(3,\) cannot be stacked"):
        list(DataLoader(ragged, 2))
    assert [batch.shape for batch in DataLoader(ragged, 2, collate_fn=ferrule.cat)] == [(5,)]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"batch_size": 0}, "batch_size must be 1 or more"), ({"shard": (2, 2)}, "rank below size")],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        DataLoader([1], **options)


def test_a_compiled_function_that_takes_a_batch_never_repeats_one():
    batches = iter(DataLoader(range(5)))
    step = ferrule.compile(lambda: next(batches) * 2)
    assert [step().item() for _ in range(5)] == [0, 2, 4, 6, 8]


@pytest.mark.parametrize("own", [False, True])
def test_seeding_again_repeats_an_epoch(m, own):
    generator = m.Generator() if own else None
    loader = m.utils.data.DataLoader(range(30), 30, shuffle=True, generator=generator)

    def order(seed):
        (generator or m).manual_seed(seed)
        return next(iter(loader)).tolist()

    assert order(1) == order(1) != order(2)


def test_a_new_loader_resumes_from_the_state_of_the_global_generator(m):
    m.manual_seed(0)
    old, new = (m.utils.data.DataLoader(range(30), 30, shuffle=True) for _ in range(2))
    first = [x.tolist() for x in old]
    state = m.get_rng_state()
    second = [x.tolist() for x in old]
    m.set_rng_state(state)
    assert [x.tolist() for x in new] == second != first


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize("stop", [0, 1, 3])
def test_a_checkpoint_resumes_a_loader_that_has_no_seed(tmp_path, own, stop):
    def make():
        generator = ferrule.Generator() if own else None
        return DataLoader(range(30), 10, shuffle=True, generator=generator)

    old, new, path = make(), make(), tmp_path / "run"
    batches = iter(old) if stop else old
    for _ in range(stop):
        next(batches)
    ferrule.Checkpoint(loader=old).save(path)
    unbroken = [x.tolist() for epoch in (batches, old, old) for x in epoch]
    ferrule.Checkpoint(loader=new).load(path)
    assert [x.tolist() for _ in range(3) for x in new] == unbroken


def test_shards_refuse_a_state_that_has_no_lasting_seed():
    with pytest.raises(ValueError, match="shards need one seed"):
        DataLoader(range(4), shard=(0, 2)).load_state_dict(DataLoader(range(4)).state_dict())
