"""The filter rows under `torch.compile`, traced from the programs as shifted slices."""

from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from benchmarks.engines import Form
from benchmarks.engines.pytorch import finished, place_for
from benchmarks.filters.rows import FilterRow
from benchmarks.filters.separable import Separable, weighted_sum


class _Torch(Separable):
    def along(self, image: Any, axis: int, weights: Sequence[float]) -> Any:
        reach, length = len(weights) // 2, image.shape[axis]
        before, after = image.narrow(axis, 0, reach), image.narrow(axis, length - reach, reach)
        padded = torch.cat([before.flip(axis), image, after.flip(axis)], axis)
        return weighted_sum([padded.narrow(axis, i, length) for i in range(len(weights))], weights)


def forms(engine: str, row: FilterRow, target: str | None) -> list[Form]:
    torch.compiler.reset()
    # The two methods of an array that the programs use.
    tensor: Any = torch.Tensor
    tensor.astype = lambda x, dtype: x.to(getattr(torch, np.dtype(dtype).name))
    tensor.copy = tensor.clone
    program = row.program(
        _Torch(), SimpleNamespace(clip=torch.clamp, rint=torch.round, sqrt=torch.sqrt)
    )
    place = place_for(target)
    inputs = [torch.from_numpy(array).to(place) for array in row.arrays()]
    traced = make_fx(lambda *arrays: program(*arrays))(*inputs)
    compiled = torch.compile(traced, dynamic=False, fullgraph=True)
    return [Form(finished(partial(compiled, *inputs), place), lambda result: result.cpu().numpy())]
