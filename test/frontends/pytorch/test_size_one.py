"""A test for a size of 1 that makes no difference leaves no guard."""

import torch

import scopeir


def test_a_top_k_whose_count_is_a_size_takes_a_length_of_one():
    def best(x):
        x = x.contiguous() if x.shape[1] > 1 else x
        return x.topk(min(x.shape[1], 8), dim=-1)

    module = scopeir.from_torch(best, (torch.randn(2, 5),), dynamic_shapes=[{1: "seq"}]).to_module()
    for length in (1, 3):
        x = torch.randn(2, length)
        torch.testing.assert_close(tuple(module(x)), tuple(best(x)))
