"""These tests need torch, and none of sparkctl. On a machine with a GPU:

    python -m pytest --confcutdir tests/kernel/suite tests/kernel/suite

Without a GPU they test the torch path, and under TRITON_INTERPRET=1 the kernels.
"""

import os
import sys
from pathlib import Path

import pytest
import torch

for name in ("topk-topp", "fast-lm-head"):
    sys.path.insert(0, str(Path(__file__).parents[3] / "patchsets" / name))

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
ON_GPU = torch.cuda.is_available() and not INTERPRETED


@pytest.fixture(autouse=True)
def _seeded_on_the_device():
    torch.manual_seed(0)
    with torch.device("cuda" if ON_GPU else "cpu"):
        yield


@pytest.fixture(params=[151_936, 248_320] if ON_GPU else [12_288])
def vocab(request):
    return request.param


@pytest.fixture
def _kernels():
    if not (ON_GPU or INTERPRETED):
        pytest.skip("needs a GPU or Triton's interpreter")
