"""Zoned and naive times in shards, most of which hold neither."""

import copy

import numpy as np
import pandas as pd
import pytest

import ndtable as nt
from ndtable.distributed import ShardedEmbeddingTable, ShardedTable

pytestmark = [pytest.mark.heavy, pytest.mark.usefixtures("in_process")]

NAIVE = pd.Series(pd.date_range("2026-01-05", periods=20, freq="h"))
ZONED = NAIVE.dt.tz_localize("UTC")
SGD = nt.optim.SGD(1)


@pytest.mark.parametrize(("own", "other"), [(ZONED, NAIVE), (NAIVE, ZONED)])
@pytest.mark.parametrize("is_record", [False, True])
@pytest.mark.parametrize("kind", [ShardedTable, ShardedEmbeddingTable])
def test_every_handle_refuses_the_other_kind(kind, is_record, own, other, tmp_path):
    def keys(times):
        return times.to_frame("at") if is_record else times

    def update(table, times):
        if kind is ShardedTable:
            table.accumulate(keys(times), 1)
        else:
            table.update(keys(times), np.ones((len(times), 1), "float32"), SGD)

    dtype = {"at": "M8[s]"} if is_record else "M8[s]"
    table = kind(dtype, "int64" if kind is ShardedTable else 1, num_shards=4)
    earlier = copy.copy(table)
    assert not earlier.contains(keys(other)).any()
    update(table, own[:1])
    table.save(tmp_path)
    for handle in (table, earlier, kind.load(tmp_path), kind.load(tmp_path, num_shards=3)):
        assert handle.contains(keys(own)).sum() == handle.contains(handle.export()[0]).sum() == 1
        for call in (handle.lookup, handle.contains, handle.remove):
            with pytest.raises(nt.DTypeError, match="zone"):
                call(keys(other[5:6]))
        with pytest.raises(nt.DTypeError, match="zone"):
            update(handle, other)
        assert len(handle) == 1
