"""Samplers, streams and workers. Tests that take `data` run under PyTorch too."""

import collections
import itertools
import threading

import numpy as np
import pytest

import ferrule
from ferrule.utils import data as ours


@pytest.fixture
def data(m):
    return m.utils.data


def listed(loader):
    return [batch.tolist() for batch in loader]


def stream(data, count):
    class Stream(data.IterableDataset):
        def __iter__(self):
            worker = data.get_worker_info()
            return iter(range(worker.id, count, worker.num_workers) if worker else range(count))

    return Stream()


def test_a_sampler_decides_the_order_and_the_length(data):
    loader = data.DataLoader(range(10, 20), 2, sampler=[3, 1, 4])
    assert (listed(loader), len(loader)) == ([[13, 11], [14]], 2)
    batches = data.BatchSampler(data.SequentialSampler(range(5)), 2, drop_last=True)
    assert listed(data.DataLoader(range(10, 20), batch_sampler=batches)) == [[10, 11], [12, 13]]


def test_random_samplers_cover_their_indices_afresh_in_each_epoch(m, data):
    m.manual_seed(0)
    for sampler in (data.RandomSampler(range(30)), data.SubsetRandomSampler(range(30))):
        loader = data.DataLoader(range(30), 30, sampler=sampler)
        (first,), (second,) = listed(loader), listed(loader)
        assert first != second
        assert sorted(first) == sorted(second) == list(range(30))
    assert sorted(data.RandomSampler(range(2), num_samples=4)) == [0, 0, 1, 1]


def test_a_weighted_sampler_follows_its_weights(m, data):
    m.manual_seed(0)
    counts = collections.Counter(data.WeightedRandomSampler([1, 0, 3], 2000))
    assert counts.keys() == {0, 2}
    assert 1400 < counts[2] < 1600


def test_ranks_get_shares_of_one_length(data):
    def shares(**options):
        return [list(data.DistributedSampler(range(5), 2, rank, **options)) for rank in (0, 1)]

    assert shares(shuffle=False) == [[0, 2, 4], [1, 3, 0]]
    assert len(set(itertools.chain(*shares(drop_last=True)))) == 4


def test_data_sets_join(data):
    joined = data.ConcatDataset([range(2), range(0), range(5, 7)])
    assert (listed(data.DataLoader(joined, 4)), joined[-1]) == ([[0, 1, 5, 6]], 6)
    assert listed(data.DataLoader(stream(data, 2) + stream(data, 3), 4)) == [[0, 1, 0, 1], [2]]


def test_without_a_batch_size_samples_pass_one_by_one(data):
    ((array, text),) = data.DataLoader([(np.ones(2), "a")], None)
    assert (array.numel(), text) == (2, "a")


def test_workers_take_turns_with_their_own_parts_of_a_stream():
    assert listed(ours.DataLoader(stream(ours, 7), 2, num_workers=2)) == [
        [0, 2],
        [1, 3],
        [4, 6],
        [5],
    ]


def test_by_default_a_sample_is_loaded_only_when_the_caller_asks():
    steps = []

    class Curriculum(ours.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return len(steps) + (threading.current_thread() is not caller)

    caller = threading.current_thread()
    for batch in ours.DataLoader(Curriculum()):
        steps.append(batch.item())
    assert steps == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "make",
    [
        lambda: ours.DataLoader(range(9), 2, sampler=ours.RandomSampler(range(9))),
        lambda: ours.DataLoader(stream(ours, 9), 2, num_workers=2),
    ],
)
def test_an_epoch_resumes_where_it_stopped(make):
    batches = iter(loader := make())
    next(batches)
    (resumed := make()).load_state_dict(loader.state_dict())
    assert listed(resumed) == listed(batches) != []


def test_a_generator_decides_the_order():
    def order(seed):
        generator = ferrule.Generator().manual_seed(seed)
        return listed(ours.DataLoader(range(20), 20, True, generator=generator))

    assert order(1) == order(1) != order(2)


def test_options_that_contradict_each_other_are_refused(data):
    for options in ({"sampler": [0], "shuffle": True}, {"batch_sampler": [[0]], "batch_size": 2}):
        with pytest.raises(ValueError, match="sampler"):
            data.DataLoader(range(2), **options)
    with pytest.raises(ValueError, match="IterableDataset"):
        data.DataLoader(stream(data, 1), shuffle=True)
