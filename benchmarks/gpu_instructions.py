"""Counts the instructions for each float32 element in CUDA's dense and general kernels.

It reads machine code, so it needs cuobjdump and nvdisasm on PATH, and no GPU. A kernel branches on
dtypes and ops, so its length says little. This finds the shortest trip round its loop that makes
the loads and stores of one step: a lower bound, in which a call counts as one instruction.
"""

import argparse
import re
import shutil
import subprocess
import tempfile
from collections import deque
from pathlib import Path
from typing import NamedTuple

from ferrule._backends.cuda import fatbins
from ferrule._backends.cuda.arguments import PACK
from ferrule._backends.cuda.kernels import KERNELS

# The general kernel, the dense one, and the loads and stores of a step.
ROWS = {
    "Copy": ("copy", "copy_dense", 1, 1),
    "Unary op": ("unary_float", "unary_dense", 1, 1),
    "Binary op": ("binary_float", "binary_dense", 2, 1),
    "Reduction": ("reduce_float", "reduce_dense", 1, 0),
    "Batch norm's moments": ("moments_1", "moments_4", 1, 0),
    "Batch norm": ("batch_norm_1", "batch_norm_4", 1, 1),
    "Batch norm's gradient": ("batch_norm_backward_1", "batch_norm_backward_4", 2, 1),
}
_LINE = re.compile(r"^(\.L_x_\d+):|^\s+/\*[0-9a-f]+\*/\s+(@\S+\s+)?([A-Z][\w.]*)(.*);", re.M)


class Instruction(NamedTuple):
    opcode: str
    successors: list[int]

    def moves(self, kind, width):
        """Whether it is a load or store of this many 32-bit words in global memory."""
        name, *modifiers = self.opcode.split(".")
        sizes = [x for x in modifiers if re.fullmatch(r"[US]?\d+", x)]
        return name == kind and sizes == ([] if width == 1 else [str(32 * width)])


def parse(listing):
    """One kernel, as nvdisasm prints it."""
    labels, lines = {}, []
    for label, *line in _LINE.findall(listing):
        if label:
            labels[label] = len(lines)
        else:
            lines.append(line)
    code = []
    for at, (predicate, opcode, operands) in enumerate(lines):
        name = opcode.partition(".")[0]
        targets = re.findall(r"\.L_x_\d+", operands) if name in ("BRA", "BRX", "BRXU") else []
        is_conditional = predicate or re.match(r"\s*(!?U?P\d|~?UR\w+),", operands)
        ends = (targets or name in ("EXIT", "RET")) and not (is_conditional and name != "BRXU")
        successors = [labels[x] for x in targets] + ([] if ends else [at + 1])
        code.append(Instruction(opcode, [x for x in successors if x < len(lines)]))
    return code


def shortest_trip(code, width, loads, stores):
    """The fewest instructions in a cycle with these loads and stores, or None."""
    is_load, is_store = ([x.moves(kind, width) for x in code] for kind in ("LDG", "STG"))
    lengths = []
    for start in (at for at in range(len(code)) if is_load[at]):
        reached, queue = {(start, 0, 0): 0}, deque([(start, 0, 0)])
        while queue:
            at, loaded, stored = state = queue.popleft()
            counts = min(loads, loaded + is_load[at]), min(stores, stored + is_store[at])
            for successor in code[at].successors:
                if (following := (successor, *counts)) not in reached:
                    reached[following] = reached[state] + 1
                    queue.append(following)
        lengths += filter(None, [reached.get((start, loads, stores))])
    return min(lengths, default=None)


def disassemble(fatbin, architecture):
    """Each kernel's listing, by name."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["cuobjdump", "--extract-elf", "all", fatbin.resolve()]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        if not (cubins := list(Path(folder).glob(f"*.{architecture}.cubin"))):
            raise SystemExit(f"error: {fatbin} has no machine code for {architecture}")
        listing = subprocess.check_output(["nvdisasm", "--print-code", cubins[0]], text=True)
    _, *parts = re.split(r"^\.text\.(\w+):$", listing, flags=re.M)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("fatbins", nargs="?", type=Path, default=fatbins.FOLDER, help="default: those installed")
    add("--architecture", default="sm_90", help="default: %(default)s")
    args = parser.parse_args(argv)
    if missing := [tool for tool in ("cuobjdump", "nvdisasm") if not shutil.which(tool)]:
        parser.error(f"{' and '.join(missing)} must be on PATH")
    listings = {}
    for module in sorted({KERNELS[row[0]].module for row in ROWS.values()}):
        if not (fatbin := args.fatbins / f"{module}.fatbin").exists():
            parser.error(f"there is no {fatbin}. Install a CUDA wheel, or name its _fatbins")
        listings |= disassemble(fatbin, args.architecture)
    print("| Kernel | General path | Dense path |\n|---|---|---|")
    for title, (general, dense, *moves) in ROWS.items():
        counts = []
        for name, width in (general, 1), (dense, PACK):
            if (length := shortest_trip(parse(listings[name]), width, *moves)) is None:
                raise SystemExit(f"error: no loop in {name} moves {width} floats at once")
            counts.append(f"{length / width:.3g}")
        print(f"| {title} | {' | '.join(counts)} |")


if __name__ == "__main__":
    main()
