from pass_orders import run


def test_random_models_through_random_passes_equal_eager():
    right, refused, wrong, crashed = run(range(60))
    assert not wrong and not crashed, f"see test/sweeps/pass_order.py --count 1 --seed {(wrong + crashed)[0]}"
    assert len(refused) < len(right) / 8
