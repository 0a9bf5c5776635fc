"""Normalisation."""

from op_cases.kit import case, functional, normal, positive


def tracked(op, own):
    """The output, followed by the running statistics as the call leaves them."""

    def function(m, x, weight, bias):
        count = x.shape[1]
        mean, var = (x.new_tensor([first + i / 4 for i in range(count)]) for first in (-1, 0.5))
        out = getattr(m.nn.functional, op)(x, mean, var, weight, bias, own, 0.25)
        return m.cat([out.flatten(), mean, var])

    return function


def batch(m, x, *affine):
    return m.nn.functional.batch_norm(x, None, None, *affine, training=True)


def layer(shape):
    return lambda m, x, *affine: m.nn.functional.layer_norm(x, shape, *affine)


def group(groups):
    return lambda m, x, *affine: m.nn.functional.group_norm(x, groups, *affine)


def channels_last(function):
    def run(m, x, *rest):
        return function(m, x.movedim(1, -1).contiguous().movedim(-1, 1), *rest)

    return run


def channels(*shape):
    return normal(*shape), normal(shape[1]), normal(shape[1])


# fmt: off
CASES = [
    case("batch_norm-images", batch, *channels(3, 5, 4, 3)),
    case("batch_norm-many-channels", batch, *channels(5, 43, 7, 6)),
    case("batch_norm-rows", batch, *channels(9, 4)),
    case("batch_norm-plain", batch, normal(3, 2, 5)),
    case("batch_norm-tracking", tracked("batch_norm", True), *channels(3, 4, 5), smooth=False),
    case("batch_norm-eval", tracked("batch_norm", False), *channels(2, 4, 3, 2)),
    case("instance_norm-plain", functional("instance_norm"), normal(2, 3, 4, 3)),
    case("instance_norm-tracking", tracked("instance_norm", True), *channels(2, 3, 9),
         smooth=False),
    case("instance_norm-eval", tracked("instance_norm", False), *channels(2, 3, 5)),
    case("layer_norm-tokens", layer((7,)), normal(2, 3, 7), normal(7), normal(7)),
    case("layer_norm-wide", layer((531,)), normal(37, 531), normal(531), normal(531)),
    case("layer_norm-two-dims", layer((3, 4)), normal(2, 3, 4), normal(3, 4)),
    case("layer_norm-no-rows", layer((3,)), normal(0, 3), normal(3), normal(3)),
    case("group_norm-images", group(2), *channels(2, 6, 3, 2)),
    case("group_norm-channels-last", channels_last(group(2)), *channels(2, 6, 3, 2)),
    case("group_norm-channels-last-large", channels_last(group(3)), *channels(3, 21, 17, 19)),
    case("instance_norm-channels-last", channels_last(functional("instance_norm")),
         normal(2, 3, 4, 3)),
    case("group_norm-plain", group(1), normal(3, 8)),
    case("rms_norm", lambda m, x, w: m.nn.functional.rms_norm(x, (5,), w, 1e-3), normal(2, 3, 5),
         positive(5)),
]
# fmt: on
