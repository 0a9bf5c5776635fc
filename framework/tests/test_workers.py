"""A loader's worker processes. Tests that take `m` run under PyTorch too."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import ferrule
from ferrule.utils.data import DataLoader, IterableDataset, get_worker_info

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
FORK = multiprocessing.get_context("fork")


class Calls:
    def __init__(self, function, count=4):
        self.function, self.count = function, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.function(index)


def loader_of(m, dataset, **options):
    if m is not ferrule:
        options["multiprocessing_context"] = FORK
    return m.utils.data.DataLoader(dataset, None, **{"num_workers": 2, **options})


@pytest.fixture(autouse=True)
def no_worker_is_left():
    before = set(multiprocessing.active_children())
    yield
    assert {x for x in multiprocessing.active_children() if "ferrule" in x.name} <= before


def test_workers_share_no_seed_and_no_scratch_array(m):
    both_have_written, scratch = FORK.Barrier(2, timeout=60), np.zeros(1)

    def sample(index):
        random.seed(index)
        np.random.seed(index)
        scratch[0] = index
        both_have_written.wait()
        return [random.random(), np.random.rand(), float(scratch[0])]

    before = random.getstate(), np.random.get_state()[1].tolist()
    assert list(loader_of(m, Calls(sample))) == [
        [random.Random(i).random(), np.random.RandomState(i).rand(), i] for i in range(4)
    ]
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


def test_each_worker_and_epoch_has_other_random_numbers_and_a_seed_repeats_them(m):
    def run(epochs):
        m.manual_seed(0)
        draws = Calls(lambda _: (random.random(), np.random.rand(), m.rand(()).item()), 2)
        loader = loader_of(m, draws)
        return [x for _ in range(epochs) for sample in loader for x in sample]

    first = run(2)
    assert (len(set(first)), first[:6]) == (12, run(1))


@pytest.mark.parametrize("persistent", [False, True])
def test_seeds_from_worker_init_fn_decide_the_draws(m, persistent):
    def set_up(number):
        for seed in (m.manual_seed, np.random.seed, random.seed):
            seed(number + 7)

    def sample(_):
        return [m.rand(()).item(), np.random.rand(), random.random(), m.initial_seed()]

    def two_epochs(seed):
        m.manual_seed(seed)
        loader = loader_of(m, Calls(sample), worker_init_fn=set_up, persistent_workers=persistent)
        return list(loader), list(loader)

    first, second = two_epochs(0)
    assert (first, second) == two_epochs(1)
    assert (first == second) != persistent
    assert len({draws[0] for draws in first}) == 4
    for number in range(2):
        set_up(number)
        assert first[number] == sample(0)


def test_a_seed_that_a_stream_sets_holds_for_all_its_batches(m):
    class Seeded(m.utils.data.IterableDataset):
        def __iter__(self):
            m.manual_seed(5)
            return (m.rand(()).item() for _ in range(3))

    assert list(loader_of(m, Seeded(), num_workers=1)) == list(Seeded())


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_that_seed_themselves_resume_exactly(persistent):
    def set_up(_):
        ferrule.manual_seed(ferrule.initial_seed() % 2**32)

    draws = Calls(lambda _: ferrule.rand(()).item())
    unbroken, resumed = (
        loader_of(ferrule, draws, worker_init_fn=set_up, persistent_workers=persistent)
        for _ in range(2)
    )
    first, batches = list(unbroken), iter(unbroken)
    next(batches)
    resumed.load_state_dict(unbroken.state_dict())
    assert first[1:] != list(resumed) == list(batches)


def test_ranks_have_other_random_numbers():
    draws = Calls(lambda _: random.random(), 2)
    first, second = (list(DataLoader(draws, num_workers=1, seed=0, shard=(r, 2))) for r in (0, 1))
    assert first[0].item() != second[0].item()


@pytest.mark.parametrize(("persistent", "second"), [(False, [11, 21]), (True, [12, 22])])
def test_a_worker_is_set_up_once_and_keeps_its_copy_while_it_lives(m, persistent, second):
    def set_up(number):
        info = m.utils.data.get_worker_info()
        assert (info.id, info.num_workers) == (number, 2)
        info.dataset.calls = 10 * (number + 1)

    def sample(_):
        dataset.calls += 1
        return dataset.calls

    dataset = Calls(sample, 2)
    loader = loader_of(m, dataset, worker_init_fn=set_up, persistent_workers=persistent)
    assert (list(loader), list(loader)) == ([11, 21], second)
    assert (hasattr(dataset, "calls"), get_worker_info()) == (False, None)


class Numbers(IterableDataset):
    def __iter__(self):
        return iter(range(get_worker_info().id, 9, 2))


@pytest.mark.parametrize("dataset", [range(9), Numbers()])
def test_persistent_workers_start_afresh_after_a_break(dataset):
    loader = loader_of(ferrule, dataset, persistent_workers=True)
    assert next(iter(loader)) == 0
    workers = set(multiprocessing.active_children())
    assert list(loader) == list(range(9))
    assert set(multiprocessing.active_children()) == workers != set()


def test_an_error_keeps_its_type_and_says_where_it_was_raised():
    batches = iter(loader_of(ferrule, Calls(lambda index: 1 // (1 - index))))
    assert next(batches) == 1
    with pytest.raises(ZeroDivisionError) as caught:
        next(batches)
    assert "worker 1" in caught.value.__notes__[0]
    assert "1 // (1 - index)" in caught.value.__notes__[0]
    with pytest.raises(KeyError):
        list(loader_of(ferrule, range(2), worker_init_fn={}.pop))


@pytest.mark.parametrize(
    ("end", "message"),
    [(lambda: os._exit(3), "status 3"), (lambda: signal.raise_signal(signal.SIGKILL), "Killed")],
)
def test_a_dead_worker_is_reported(end, message):
    with pytest.raises(RuntimeError, match=f"exited unexpectedly .*{message}"):
        list(loader_of(ferrule, Calls(lambda index: end() if index == 3 else index)))


@pytest.mark.slow
def test_a_worker_that_hangs_times_out():
    with pytest.raises(RuntimeError, match="timed out"):
        list(loader_of(ferrule, Calls(lambda _: time.sleep(600)), timeout=0.1))


def test_the_caller_loads_what_a_worker_cannot(each_device):
    class Unreadable(Exception):
        pass

    weight = ferrule.ones(1, requires_grad=True)

    def sample(index):
        if index == 3:
            raise Unreadable
        makers = threading.Lock, lambda: weight * 2, lambda: ferrule.ones(1, device=each_device)
        return makers[index]()

    batches = iter(loader_of(ferrule, Calls(sample)))
    assert not next(batches).locked()
    assert next(batches).grad_fn is not None
    assert next(batches).device.type == each_device
    with pytest.raises(Unreadable):
        next(batches)


def test_a_file_that_was_open_has_a_position_in_each_worker(tmp_path):
    both_have_sought = FORK.Barrier(2, timeout=60)
    (tmp_path / "records").write_bytes(bytes(range(4)))

    def sample(index):
        file.seek(index)
        both_have_sought.wait()
        return file.read(1)[0]

    with (tmp_path / "records").open("rb", buffering=0) as file:
        assert (list(loader_of(ferrule, Calls(sample))), file.tell()) == ([0, 1, 2, 3], 0)


def test_large_jobs_and_batches_pass_each_other():
    loader = DataLoader(ferrule.data.TensorDataset(np.arange(400_000)), 100_000, num_workers=1)
    assert [batch[-1].item() for (batch,) in loader] == [99_999, 199_999, 299_999, 399_999]


def test_kernels_run_in_a_worker_of_a_compiled_function_with_a_busy_pool(set_threads):
    set_threads(2)
    x = ferrule.ones(200, 200)

    def sample(_):
        ferrule.set_num_threads(2)
        return (x @ x).mean().item()

    @ferrule.compile
    def step():
        x.copy_(x @ x / 100)
        return list(loader_of(ferrule, Calls(sample, 1), num_workers=1))

    assert [step() for _ in range(3)] == [[800], [12800], [3276800]]


def test_a_loader_works_within_a_worker():
    inner = Calls(lambda _: list(loader_of(ferrule, range(2))), 1)
    assert list(loader_of(ferrule, inner, num_workers=1)) == [[0, 1]]


@pytest.mark.slow
@pytest.mark.parametrize("end", ["sys.exit()", "os.kill(os.getpid(), 9)"])
def test_workers_end_with_their_parent(end):
    script = (
        "import os, sys, ferrule\n"
        "batches = iter(ferrule.data.DataLoader(range(99), num_workers=2))\n"
        f"print(next(batches).item(), flush=True)\n{end}"
    )
    # The pipes close only when the workers, which inherit them, have gone too.
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=60, check=False
    )
    assert (done.stdout, done.stderr) == ("0\n", "")
