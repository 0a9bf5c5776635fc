"""Ops on sorted values, bins and segments."""

from op_cases.kit import case, distinct, exactly, integers, normal

SEQUENCES = exactly([[0, 1, 1, 3, 4], [2, 2, 2, 2, 3]])
PLACES = exactly([[0, 2, 0, 0, 3, 0], [1, 1, 3, 1, 3, 1]])


def quantiles(m, x):
    q = x.new_tensor([0, 0.375, 0.625, 1])
    ways = ("linear", "lower", "higher", "nearest", "midpoint")
    return m.cat([x.quantile(q, 0, True, interpolation=way) for way in ways]) + x.quantile(0.25)


def searched(m, rows, x):
    last = m.bucketize(x, rows[0], right=True) + m.searchsorted(rows[1], 3)
    return m.stack([m.searchsorted(rows, x), m.searchsorted(rows, x, side="right"), last])


def reduced(way):
    def function(m, x, index, source):
        return m.cat(
            [x.scatter_reduce(1, index, source, way, include_self=own) for own in (True, False)]
        )

    inputs = lambda rng: distinct(2, 4)(rng) + 1 / 16, PLACES, distinct(2, 6)
    return case(f"scatter_reduce-{way}", function, *inputs)


CASES = [
    case("quantile", quantiles, distinct(5, 2)),
    case("searchsorted", searched, SEQUENCES, integers(2, 6, below=6)),
    case("mode", lambda m, x: m.stack(x.mode(0)), integers(7, 4, below=3)),
    case("histc", lambda m, x: x.detach().histc(4, -1, 1), distinct(4, 6), smooth=False),
    case("histc-of-any-range", lambda m, x: x.detach().histc(4), distinct(4, 6), smooth=False),
    case("unfold", lambda m, x: x.unfold(0, 3, 2).unfold(1, 2, 1), normal(6, 3)),
    *map(reduced, ("sum", "mean", "prod", "amax", "amin")),
]
