"""Times a compiled `Linear` in bfloat16, float16 and int8, each as a speed-up over float32.

[FERRULE_ISA=avx2] python benchmarks/narrow_speed.py

They take turns in one process. Exits 1 if one takes twice float32's time.
"""

import copy
import statistics
import sys
import time

import ferrule
from ferrule import nn

CLIFF = 0.5
TURNS, CALLS = 30, 5
SHAPES = [(1, 1024, 4096), (12, 384, 1536), (64, 768, 3072), (512, 768, 768)]
NARROW = ("bfloat16", "float16", "int8")


def runner(layer, x, kind):
    if kind == "int8":
        layer = ferrule.quantize(layer)
    else:
        layer, x = (copy.deepcopy(each).to(getattr(ferrule, kind)) for each in (layer, x))
    compiled = ferrule.compile(layer)
    return lambda: compiled(x)


def seconds(run):
    run()  # It brings the weights into the cache.
    start = time.perf_counter()
    for _ in range(CALLS):
        run()
    return time.perf_counter() - start


@ferrule.no_grad()
def main():
    print(f"{ferrule.cpu.instruction_set()}, {ferrule.get_num_threads()} threads\n")
    print("| Rows | Inputs | Outputs |", " | ".join(NARROW), "|")
    print("|---" * 6 + "|")
    least = 1
    for rows, inputs, outputs in SHAPES:
        layer, x = nn.Linear(inputs, outputs), ferrule.randn(rows, inputs)
        runs = [runner(layer, x, kind) for kind in ("float32", *NARROW)]
        turns = [list(map(seconds, runs)) for _ in range(TURNS)]
        ratios = [statistics.median(turn[0] / turn[i] for turn in turns) for i in (1, 2, 3)]
        print(f"| {rows} | {inputs} | {outputs} |", *(f"{ratio:.2f}x |" for ratio in ratios))
        least = min(least, *ratios)
    return int(least < CLIFF)


if __name__ == "__main__":
    sys.exit(main())
