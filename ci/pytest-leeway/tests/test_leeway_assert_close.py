import collections
import dataclasses
import math

import numpy as np
import pytest

from pytest_leeway import assert_close


def failure(*values, **options):
    with pytest.raises(AssertionError) as caught:
        assert_close(*values, **options)
    return str(caught.value)


def test_a_miss_gives_ratio_tolerances_share_and_worst_element():
    expected = np.full((2, 4), 8.0)
    actual = expected.copy()
    actual[0, 1], actual[1, 2] = 10.5, 11.0
    assert failure(actual, expected, rtol=0.125, atol=1, msg="layer 3").splitlines() == [
        "layer 3",
        "Not close: ratio 1.5 with rtol=0.125, atol=1",
        "2 of 8 elements miss (25%)",
        "Worst at [1, 2]: actual 11.0, expected 8.0",
    ]


def test_a_ratio_of_exactly_one_passes_and_a_hair_more_does_not_print_as_one():
    assert_close(1.0, 0.0, atol=1)
    assert "ratio 1.0001 " in failure(1.0001, 0.0, atol=1)


def test_rtol_is_relative_to_the_expected_value():
    assert_close(1.0, 2.0, rtol=0.5, atol=0)
    assert "ratio 2 " in failure(2.0, 1.0, rtol=0.5, atol=0)


@pytest.mark.parametrize(
    ("actual", "expected", "defaults"),
    [
        ("float16", "float16", "rtol=0.001, atol=1e-05"),
        ("float32", "float32", "rtol=1.3e-06, atol=1e-05"),
        ("complex64", "complex64", "rtol=1.3e-06, atol=1e-05"),
        ("float64", "float64", "rtol=1e-07, atol=1e-07"),
        ("complex128", "complex128", "rtol=1e-07, atol=1e-07"),
        ("float64", "float16", "rtol=0.001, atol=1e-05"),
        ("float32", "int64", "rtol=1.3e-06, atol=1e-05"),
        ("int8", "uint64", "rtol=0, atol=0"),
        ("bool", "bool", "rtol=0, atol=0"),
    ],
)
def test_defaults_are_those_of_the_coarser_dtype(actual, expected, defaults):
    assert f"with {defaults}\n" in failure(np.zeros(1, actual), np.ones(1, expected))


def test_a_tolerance_left_out_keeps_its_default():
    assert "rtol=0.1, atol=1e-07" in failure(0.0, 1.0, rtol=0.1)


@pytest.mark.parametrize(("a", "b"), [((3, 1), (3,)), ((3,), ()), ((0, 2), (0, 3))])
def test_shapes_are_not_broadcast(a, b):
    assert failure(np.ones(a), np.ones(b)) == f"Shapes differ: actual {a}, expected {b}"


def test_empty_arrays_and_containers_pass():
    assert_close(
        {"a": np.empty((0, 3)), "b": [], "c": {}}, {"a": np.ones((0, 3)), "b": (), "c": {}}
    )


def test_nan_misses_unless_both_are_nan_and_that_is_allowed():
    assert "equal_nan=True" in failure([1, math.nan], [1, math.nan])
    assert_close([1, math.nan], [1, math.nan], equal_nan=True)
    assert "ratio inf" in failure(math.nan, 1.0, equal_nan=True, atol=1e300)


def test_an_infinity_matches_only_itself():
    assert_close([math.inf, -math.inf], [math.inf, -math.inf])
    assert "ratio inf" in failure(math.inf, -math.inf, rtol=10)
    assert "ratio inf" in failure(1e308, math.inf, rtol=10)


def test_complex_values_are_compared_by_their_distance():
    assert "ratio 5 " in failure(3 + 4j, 0j, atol=1)


def test_integers_too_large_for_float64_are_told_apart():
    assert "actual 9223372036854775807" in failure(np.int64(2**63 - 1), np.int64(2**63 - 2))
    assert "ratio 2 " in failure(np.uint8(0), np.uint8(2), atol=1)


def test_numpys_error_settings_do_not_trip_on_the_measure():
    with np.errstate(all="raise"):
        assert_close([0, math.inf], [0, math.inf], rtol=0, atol=0)


def test_a_missing_atol_is_named_as_the_cause():
    assert "An atol above" in failure([100.0, 2e-9], [100.0, 1e-9], rtol=1e-6, atol=0)
    assert "only an atol" in failure(1e-9, 0.0, rtol=1e-6, atol=0)
    assert "An atol" not in failure([101.0, 2e-9], [100.0, 1e-9], rtol=1e-6, atol=0)


@dataclasses.dataclass
class State:
    name: str
    layers: list


def test_the_worst_element_of_a_nested_value_is_located():
    Layer = collections.namedtuple("Layer", "weight bias")
    actual = State("net", [Layer(np.array([2.0]), None), Layer(np.array([[0.0, 3.0]]), 1)])
    expected = State("net", [(np.zeros(1), None), (np.zeros((1, 2)), 1)])
    assert "Worst at ['layers'][1][0][0, 1]: actual 3.0" in failure(actual, expected, atol=1)


def test_lists_compare_with_arrays_and_may_be_ragged():
    assert_close([[1, 2], [3, 4]], np.array([[1.0, 2.0], [3.0, 4.0]]))
    assert_close([np.ones(2), np.ones(2)], np.ones((2, 2)))
    assert "Worst at [1][1]" in failure([[1.0], [2.0, 3.0]], [[1.0], [2.0, 4.0]])


@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        ({"a": 1}, {"b": 1}, "Keys differ: actual alone has ['a'], expected alone has ['b']"),
        ([None], [None, None], "Lengths differ: actual 1, expected 2"),
        ({"a": "x"}, {"a": "y"}, "Values differ at ['a']: actual 'x', expected 'y'"),
        (None, np.ones(1), "Values differ: actual None, expected array([1.])"),
        ({0: 1.0}, [1.0], "Types differ: actual dict, expected ndarray"),
    ],
)
def test_a_difference_in_structure_is_named(actual, expected, message):
    assert failure(actual, expected) == message


def test_masked_elements_are_ignored_and_masks_must_agree():
    assert_close(np.ma.array([1.0, 5.0], mask=[0, 1]), np.ma.array([1.0, 9.0], mask=[0, 1]))
    assert "Masks differ" in failure(np.ma.array([1.0, 5.0], mask=[0, 1]), np.array([1.0, 5.0]))


def test_what_is_not_numeric_is_a_type_error():
    with pytest.raises(TypeError, match="cannot compare set"):
        assert_close({1.0}, {1.0})


@pytest.mark.parametrize("bad", [-1, math.nan, math.inf, "1e-3", np.ones(2)])
def test_a_bad_tolerance_is_a_value_error(bad):
    with pytest.raises(ValueError, match="atol must be"):
        assert_close(1, 1, atol=bad)


@pytest.mark.parametrize("name", ["torch", "ferrule"])
def test_tensors_that_require_gradients_are_compared(name):
    framework = pytest.importorskip(name)
    tensor = framework.tensor(np.array([1, 2], np.float32), requires_grad=True)
    assert_close([tensor], [np.array([1.0, 2.0])])
    assert "rtol=1.3e-06, atol=1e-05\n1 of 2 " in failure(tensor, [1.0, 2.1])


def test_torch_tensors_that_numpy_cannot_view_are_compared():
    torch = pytest.importorskip("torch")
    assert "rtol=0.016" in failure(torch.ones(2, dtype=torch.bfloat16), np.zeros(2))
    assert_close(torch.tensor([1j]).conj(), [-1j])
    assert_close(torch.eye(2).to_sparse(), np.eye(2))


def test_cupy_arrays_are_compared():
    cupy = pytest.importorskip("cupy")
    try:
        on_device = cupy.asarray(np.array([1, 2], np.float32))
    except cupy.cuda.runtime.CUDARuntimeError as error:
        pytest.skip(f"CuPy has no GPU: {error}")
    assert_close(on_device, [1.0, 2.0])
    assert "Worst at [1]" in failure(on_device, [1.0, 3.0])
