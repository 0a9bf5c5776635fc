"""Steps of each optimiser, and gradient clipping."""

from op_cases.kit import case, normal

# Two parameters, since one kernel call updates them all; then each one's gradient for three steps.
_STEPS = [normal(7, 11), normal(3)] * 4


def steps(kind, **options):
    def three_steps(m, *tensors):
        parameters = [start.detach().requires_grad_() for start in tensors[:2]]
        optimizer = getattr(m.optim, kind)(parameters, lr=0.1, **options)
        for at in (2, 4, 6):
            for parameter, grad in zip(parameters, tensors[at:], strict=False):
                parameter.grad = grad.detach()
            optimizer.step()
        return m.cat([parameter.detach().flatten() for parameter in parameters])

    return case("-".join([kind.lower(), *options]), three_steps, *_STEPS, smooth=False)


def clipping(name, function, *args):
    def clip(m, *grads):
        parameters = [m.zeros_like(grad).requires_grad_() for grad in grads]
        for parameter, grad in zip(parameters, grads, strict=True):
            parameter.grad = grad.detach()
        norm = getattr(m.nn.utils, function)(parameters, *args)
        results = [parameter.grad for parameter in parameters] + ([] if norm is None else [norm])
        return m.cat([result.flatten() for result in results])

    return case(f"clip-{name}", clip, normal(7, 11), normal(3), smooth=False)


# With weight decay, a gradient can all but cancel. A large eps keeps its step well conditioned.
CASES = [
    steps("SGD"),
    steps("SGD", momentum=0.9),
    steps("SGD", momentum=0.9, dampening=0.3, weight_decay=0.1),
    steps("SGD", momentum=0.8, nesterov=True, maximize=True),
    steps("Adam"),
    steps("Adam", betas=(0.5, 0.6), eps=0.1, weight_decay=0.1),
    steps("AdamW", weight_decay=0.3),
    steps("AdamW", betas=(0.5, 0.6), amsgrad=True),
    steps("RMSprop"),
    steps("RMSprop", alpha=0.7, eps=0.1, weight_decay=0.1, momentum=0.5, centered=True),
    steps("Adagrad"),
    steps("Adagrad", lr_decay=0.5, weight_decay=0.1, initial_accumulator_value=0.3, eps=0.1),
    steps("Adadelta", rho=0.5, eps=0.1, weight_decay=0.1, maximize=True),
    steps("NAdam", eps=0.1, weight_decay=0.1, momentum_decay=0.5),
    steps("NAdam", weight_decay=0.1, decoupled_weight_decay=True),
    clipping("norm", "clip_grad_norm_", 2.0),
    clipping("norm-within-limit", "clip_grad_norm_", 100.0),
    clipping("norm-1", "clip_grad_norm_", 2.0, 1),
    clipping("norm-inf", "clip_grad_norm_", 0.5, float("inf")),
    clipping("value", "clip_grad_value_", 0.5),
]
