"""Sparse tensors, made from dense values and ending in a dense result."""

from op_cases.kit import case, exactly, integers, normal

# A matrix of 5 x 4 with an empty row. As COO, it is out of order and has two entries at one place.
_PLACES = exactly([[3, 0, 4, 0, 1, 3], [2, 1, 0, 3, 1, 2]])
_STARTS, _COLUMNS = exactly([0, 2, 3, 3, 5, 6]), exactly([1, 3, 1, 0, 2, 0])


def coo(name, function, *others):
    def on_coo(m, places, values, *rest):
        return function(m, m.sparse_coo_tensor(places, values, (5, 4)), *rest).to_dense()

    return case(f"sparse-coo-{name}", on_coo, _PLACES, normal(6), *others)


def csr(name, function, *others):
    def on_csr(m, starts, columns, values, *rest):
        return function(m, m.sparse_csr_tensor(starts, columns, values, (5, 4)), *rest).to_dense()

    return case(f"sparse-csr-{name}", on_csr, _STARTS, _COLUMNS, normal(6), *others)


def hybrid(m, rows, values):
    return m.sparse_coo_tensor(rows, values, (4, 2, 3)).coalesce().to_dense()


def lookup(m, index, table):
    return m.nn.functional.embedding(index, table, padding_idx=1, sparse=True)


def steps(kind, **options):
    def three_steps(m, start, index, grads):
        table = start.detach().requires_grad_()
        optimizer = getattr(m.optim, kind)([table], lr=0.1, **options)
        for rows, grad in zip(index, grads.detach(), strict=True):
            optimizer.zero_grad()
            with m.enable_grad():
                lookup(m, rows, table).backward(grad)
            optimizer.step()
        return table.detach()

    name, inputs = "-".join(["sparse", kind.lower(), *options]), (integers(3, 6, below=7),)
    return case(name, three_steps, normal(9, 19), *inputs, normal(3, 6, 19), smooth=False)


CASES = [
    case("sparse-hybrid", hybrid, exactly([[3, 0, 3]]), normal(3, 2, 3)),
    case("sparse-from-dense", lambda m, x: x.to_sparse().values(), normal(2, 3)),
    coo("sum", lambda m, s: m.sparse.sum(s, 1)),
    coo("arithmetic", lambda m, s, x: x + (s * x - s / 2), normal(5, 4)),
    coo("mm", lambda m, s, x: m.sparse.mm(s, x), normal(4, 3)),
    coo("transposed", lambda m, s, x: s.t() @ x, normal(5, 3)),
    csr("mm", lambda m, s, x: m.sparse.mm(s, x), normal(4, 3)),
    # Every width of strip in the widest registers, and a partial register.
    csr("wide", lambda m, s, x: s @ x, normal(4, 128 + 64 + 32 + 16 + 3)),
    csr("vector", lambda m, s, x: s @ x, normal(4)),
    csr("on-the-right", lambda m, s, x: x @ s, normal(2, 5)),
    steps("SGD"),
    steps("SGD", momentum=0.9, nesterov=True),
    steps("Adagrad", lr_decay=0.5, initial_accumulator_value=0.3, eps=0.1),
    steps("SparseAdam", betas=(0.5, 0.6), eps=0.1, maximize=True),
]
