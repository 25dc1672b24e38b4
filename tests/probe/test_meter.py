"""The meter must not change what it measures."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from simloader.capture.inspection.contents import batch_shape, plain_indices, sample_digest
from simloader.capture.meter.sample_timer import SampleTimer


@pytest.mark.parametrize(("sample_s", "timed"), [(1.0, 3), (1e-6, 0)])
def test_samples_are_timed_one_by_one_only_where_that_is_cheap(sample_s, timed):
    timer, fetcher = SampleTimer(), SimpleNamespace(dataset=(dataset := [5, 6, 7]))
    timer.expect(sample_s)
    timer.begin(fetcher)
    assert [fetcher.dataset[index] for index in range(3)] == dataset
    assert tuple(map(len, timer.end(fetcher))) == (timed, timed)
    assert fetcher.dataset is dataset


def refuse(*_, **__):
    raise AssertionError("the meter ran a subclass's code")


class Touchy(torch.Tensor):
    __torch_function__ = classmethod(refuse)
    __getitem__ = __len__ = __iter__ = __reduce_ex__ = refuse
    untyped_storage = contiguous = detach = data_ptr = numel = tolist = item = refuse
    layout = device = ndim = shape = property(refuse)


class TouchyArray(np.ndarray):
    tobytes = tolist = item = __getitem__ = __len__ = refuse
    nbytes = property(refuse)


class TouchyList(list):
    __getitem__ = __iter__ = __len__ = refuse


def test_no_code_of_a_subclass_is_run():
    numbers = torch.arange(6)
    plain = {"image": numbers.reshape(2, 3).T, "more": [np.ones(5)]}
    touchy = {"image": plain["image"].as_subclass(Touchy), "more": TouchyList([np.ones(5).view(TouchyArray)])}
    assert batch_shape(touchy) == batch_shape(plain) == (1, 48, 40)
    assert sample_digest(touchy) == sample_digest(plain) != sample_digest({"image": numbers, "more": [np.ones(5)]})
    assert plain_indices(numbers.as_subclass(Touchy)) == "0..5"


def test_a_tensor_that_intercepts_dispatch_is_left_alone():
    class Wrapper(torch.Tensor):
        __torch_dispatch__ = classmethod(refuse)

    wrapped = torch.Tensor._make_wrapper_subclass(Wrapper, (4,))
    assert batch_shape([wrapped])[:2] == (0, 0)
    assert sample_digest(wrapped) is None
