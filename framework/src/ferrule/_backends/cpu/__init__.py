"""The C++ kernels, for float32. Other dtypes, and ops that have no kernel here, go to NumPy."""

from ferrule._backends.cpu.attention import CpuAttention
from ferrule._backends.cpu.capture import CpuCapture
from ferrule._backends.cpu.lines import CpuLines
from ferrule._backends.cpu.matmul import CpuMatmul
from ferrule._backends.cpu.optimizers import CpuOptimizers
from ferrule._backends.cpu.pointwise import CpuPointwise
from ferrule._backends.cpu.settings import chosen_kernels, get_num_threads, set_num_threads
from ferrule._backends.cpu.statistics import CpuStatistics
from ferrule._backends.cpu.windows import CpuWindows

__all__ = ["CpuBackend", "chosen_kernels", "get_num_threads", "set_num_threads"]


class CpuBackend(
    CpuLines,
    CpuCapture,
    CpuPointwise,
    CpuMatmul,
    CpuAttention,
    CpuWindows,
    CpuStatistics,
    CpuOptimizers,
):
    fused_activations = frozenset(
        {
            *("relu", "sigmoid", "tanh", "silu", "gelu", "gelu_tanh", "hardtanh", "leaky_relu"),
            *("elu", "softplus", "logsigmoid", "mish", "softsign", "hardsigmoid", "hardswish"),
        }
    )
    may_overwrite = {  # noqa: RUF012
        "unary": (1,),
        "binary": (1, 2),
        "where": (1, 2),
        "chain": (2,),
        "activate": (0,),
        "activate_backward": (0, 1),
        "dropout": (0,),
        "conv2d_fused": (5,),
        "batch_norm": (0, 7),
        "batch_norm_backward": (0,),
        "layer_norm_backward": (0,),
        "softmax": (0,),
        "softmax_backward": (0,),
    }
