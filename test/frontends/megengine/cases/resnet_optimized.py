"""The residual CNN after inference optimization."""

import megengine.functional as F
import megengine.module as M
import numpy as np
from megengine_weights import fill

DUMP = {"arg_names": ["x"], "optimize_for_inference": True}


class Block(M.Module):
    def __init__(self, cin, cout, stride):
        super().__init__()
        self.conv1 = M.Conv2d(cin, cout, 3, stride, 1, bias=False)
        self.bn1 = M.BatchNorm2d(cout)
        self.conv2 = M.Conv2d(cout, cout, 3, 1, 1, bias=False)
        self.bn2 = M.BatchNorm2d(cout)
        if stride == 1 and cin == cout:
            self.skip = M.Identity()
        else:
            self.skip = M.Sequential(M.Conv2d(cin, cout, 1, stride), M.BatchNorm2d(cout))

    def forward(self, x):
        y = F.relu(self.bn1(self.conv1(x)))
        return F.relu(self.bn2(self.conv2(y)) + self.skip(x))


class Net(M.Module):
    def __init__(self, name=None):
        super().__init__(name=name)
        self.stem = M.Sequential(M.Conv2d(3, 8, 3, 1, 1), M.BatchNorm2d(8), M.ReLU())
        self.pool = M.MaxPool2d(3, 2, 1)
        self.layers = M.Sequential(Block(8, 8, 1), Block(8, 12, 2))
        self.avg = M.AvgPool2d(3, 2, 1)
        self.fc = M.Linear(48, 5)

    def forward(self, x):
        x = self.avg(self.layers(self.pool(self.stem(x))))
        return self.fc(F.flatten(x, 1))


def build():
    rng = np.random.RandomState(13)
    inputs = [rng.randn(2, 3, 16, 16).astype("float32")]
    return fill(Net("net"), rng), inputs
