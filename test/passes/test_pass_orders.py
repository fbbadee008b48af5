from pass_orders import run


def test_random_models_through_random_passes_equal_eager():
    found = run(range(60), show=True)
    assert not found["wrong"] and not found["crashed"]
    assert len(found["refused"]) < len(found["right"]) / 8
