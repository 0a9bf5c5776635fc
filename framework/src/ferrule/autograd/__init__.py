"""Custom ops, and gradients on request."""

from ferrule._autograd.gradients import backward, grad
from ferrule.autograd import function, functional
from ferrule.autograd._anomalies import detect_anomaly, set_detect_anomaly
from ferrule.autograd._gradcheck import GradcheckError, gradcheck
from ferrule.autograd._variable import Variable
from ferrule.autograd.function import Function, FunctionCtx

__all__ = [
    "Function",
    "FunctionCtx",
    "GradcheckError",
    "Variable",
    "backward",
    "detect_anomaly",
    "function",
    "functional",
    "grad",
    "gradcheck",
    "set_detect_anomaly",
]
