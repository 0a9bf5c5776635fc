"""Trains a click model on generated data, with its table of a million rows spread over the ranks.

mpiexec -n 2 python clicks.py --checkpoint run.safetensors

Run it again with more epochs, on any number of ranks, to go on from the checkpoint. It needs an
MPI library, and: pip install 'ferrule[distributed]'
"""

import contextlib
import itertools
from argparse import Namespace
from pathlib import Path

import common
import numpy as np

import ferrule
from ferrule import Tensor, data, distributed, nn, optim
from ferrule.nn import functional as F

FIELDS, VALUES, WIDTH = 8, 125_000, 8  # such as a user, a page and an advert
BATCH = 600  # over all the ranks


def impressions(count: int, seed: int) -> data.TensorDataset:
    """A few values of each field are common, and each value has a hidden pull on the click."""
    pull = np.random.default_rng(0).normal(0, 0.7, FIELDS * VALUES)
    rng = np.random.default_rng([1, seed])
    rows = rng.zipf(1.3, (count, FIELDS)) % VALUES + np.arange(FIELDS) * VALUES
    clicks = pull[rows].sum(1) + rng.logistic(size=count) > 1
    return data.TensorDataset(rows, clicks.astype(np.float32))


class ClickModel(nn.Module):
    def __init__(self, device: str) -> None:
        super().__init__()
        self.table = distributed.ShardedEmbedding(FIELDS * VALUES, WIDTH)
        self.table.weight.detach().mul_(0.01)  # A row that training never meets should say little.
        layers = nn.Linear(FIELDS * WIDTH, 32), nn.ReLU(), nn.Linear(32, 1)
        self.head = nn.Sequential(*layers).to(device)

    def forward(self, rows: Tensor) -> Tensor:
        logits: Tensor = self.head(self.table(rows).flatten(1))
        return logits[:, 0]


def main(args: Namespace) -> None:
    size = max(BATCH // distributed.get_world_size(), 1)
    loader = distributed.DataLoader(impressions(120_000, 0), size, shuffle=True, device=args.device)
    tests = distributed.DataLoader(impressions(20_000, 1), 2000, device=args.device)
    model = ClickModel(args.device)
    optimizer = distributed.DistributedOptimizer(optim.Adagrad(model.parameters(), lr=0.03), model)
    checkpoint, done = distributed.Checkpoint(model=model, optimizer=optimizer, loader=loader), 0
    if args.checkpoint:
        with contextlib.suppress(FileNotFoundError):
            done = checkpoint.load(args.checkpoint)["epoch"]

    for epoch in range(done + 1, args.epochs + 1):
        for batch, following in itertools.pairwise(itertools.chain(loader, [None])):
            assert batch is not None
            rows, clicks = batch
            logits = model(rows)
            if following is not None:
                model.table.prefetch(following[0])
            optimizer.weigh(len(clicks))
            optimizer.backward_and_update(F.binary_cross_entropy_with_logits(logits, clicks))
        with ferrule.no_grad():
            own = ferrule.cat([ferrule.stack([model(rows), clicks], 1) for rows, clicks in tests])
        auc = ferrule.metrics.auc(*distributed.concatenate(own).unbind(1))
        if args.checkpoint:
            checkpoint.save(args.checkpoint, epoch=epoch)
        if distributed.get_rank() == 0:
            print(f"epoch {epoch}: test AUC {auc:.4f}, {len(model.table.weight):,} rows on rank 0")


if __name__ == "__main__":
    parser = common.options(__doc__, epochs=1, images=False)
    parser.add_argument("--checkpoint", type=Path, metavar="FILE", help="to save and to resume")
    common.run(main, parser)
