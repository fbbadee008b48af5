"""Weights for the MegEngine cases. Real MegEngine imports this too, on Python 3.10."""


def fill(net, rng, spread=0.5):
    """Give every parameter and buffer a reproducible value, then switch to eval mode."""
    state = net.state_dict()
    for key in sorted(state):
        bounds = (0.5, 1.5) if key.endswith("running_var") else (-spread, spread)
        state[key] = rng.uniform(*bounds, state[key].shape).astype("float32")
    net.load_state_dict(state)
    net.eval()
    return net
