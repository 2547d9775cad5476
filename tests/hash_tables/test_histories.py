"""Random sequences of calls, checked against a dict after every step."""

import itertools
import math
import pickle
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import ndtable as nt
from support.table_checks import INTEGERS, array, entries

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=15,
    suppress_health_check=list(HealthCheck),
)


class Form(NamedTuple):
    dtype: str
    shape: tuple[int, ...] = ()

    def __str__(self):
        return f"{self.dtype}{list(self.shape)}"

    def items(self):
        """Draws one key or value, as a flat tuple."""
        if self.dtype in INTEGERS:
            limits = np.iinfo(self.dtype)
            element = st.integers(int(limits.min), int(limits.max))
        else:  # short, and around the longest that lies inline
            sizes = st.sampled_from([0, 0, 7, 21, 22, 23, 60])
            element = st.builds(lambda n, end: "k" * n + end, sizes, st.text("a\0é𝄞", max_size=3))
            if self.dtype == "bytes":
                element = element.map(str.encode) | st.binary(max_size=3)
        return st.tuples(*[element] * math.prod(self.shape))

    def pack(self, items, as_list=False):
        packed = array(items, self.dtype).reshape(len(items), *self.shape)
        return packed.tolist() if as_list else packed

    def unpack(self, packed):
        return [tuple(row) for row in packed.reshape(-1, math.prod(self.shape)).tolist()]


KEY_FORMS = [
    *map(Form, [*INTEGERS, "str", "bytes"]),
    Form("int8", (3,)),
    Form("int32", (3,)),
    Form("uint8", (16,)),
    Form("int64", (2, 3)),
    Form("str", (2,)),
    Form("bytes", (2,)),
]
VALUE_FORMS = [Form("int64"), Form("uint8", (3,)), Form("int64", (5,)), Form("str")]
VALUE_FORMS += [Form("bytes", (2,))]
OPS = {"add": np.add, "min": np.minimum, "max": np.maximum}


def steps(draw, form, calls):
    """The keys that a history uses, and its steps: a call, its keys, and whether as a list."""
    pool = draw(st.lists(form.items(), min_size=4, max_size=30))
    step = st.tuples(st.sampled_from(calls), st.integers(0, 40), st.booleans())
    random = draw(st.randoms(use_true_random=True))
    history = [
        (call, random.choices(pool, k=size), as_list)
        for call, size, as_list in draw(st.lists(step, min_size=8, max_size=25))
    ]
    return pool, history, random


def follow_shared_call(table, model, call, keys, given_keys):
    """Makes a call that both classes have, and returns the table to go on with."""
    if call == "remove":
        assert table.remove(given_keys) == len(model.keys() & set(keys))
        for key in keys:
            model.pop(key, None)
    elif call == "clear":
        table.clear()
        model.clear()
    elif call == "reserve":
        table.reserve(10 * len(keys))
    else:
        duplicate = table.copy() if call == "copy" else pickle.loads(pickle.dumps(table))
        assert entries(duplicate) == entries(table)
        return duplicate
    return table


SHARED_CALLS = ["remove", "remove", "remove", "clear", "reserve", "copy", "pickle"]


@pytest.mark.parametrize("key_form", KEY_FORMS, ids=str)
@seeded
@given(data=st.data())
def test_a_hash_table_is_a_dict(key_form, data):
    value_form = data.draw(st.sampled_from(VALUE_FORMS))
    default, *choices = data.draw(st.lists(value_form.items(), min_size=4, max_size=8))
    calls = ["insert"] * 5 + ["import_values", *SHARED_CALLS]
    calls += OPS if value_form.dtype in INTEGERS else []
    pool, history, random = steps(data.draw, key_form, calls)
    table = nt.HashTable(
        key_form.dtype,
        value_form.dtype,
        key_shape=key_form.shape,
        default=value_form.pack([default])[0],
    )
    model, is_ordered = {}, True
    for call, keys, as_list in history:
        values = random.choices(choices, k=len(keys))
        arguments = key_form.pack(keys, as_list), value_form.pack(values, as_list)
        if call in OPS:
            table.accumulate(*arguments, call)
            for key, value in zip(keys, values, strict=True):
                old = model.get(key, default if call == "add" else value)
                model[key] = tuple(OPS[call](*array([old, value], value_form.dtype)).tolist())
        elif call in ("insert", "import_values"):
            getattr(table, call)(*arguments)
            model = (model if call == "insert" else {}) | dict(zip(keys, values, strict=True))
        else:
            table = follow_shared_call(table, model, call, keys, arguments[0])
        is_ordered = call in ("clear", "import_values") or (is_ordered and call != "remove")

        found_values, found = table.lookup(key_form.pack(pool, as_list), return_found=True)
        assert value_form.unpack(found_values) == [model.get(key, default) for key in pool]
        assert found.tolist() == [key in model for key in pool]
        keys, values = table.export()
        exported = list(zip(key_form.unpack(keys), value_form.unpack(values), strict=True))
        order = list if is_ordered else sorted
        assert order(exported) == order(model.items())
        assert len(table) == len(model)


@pytest.mark.parametrize("form", KEY_FORMS, ids=str)
@seeded
@given(data=st.data())
def test_an_index_is_a_dict_of_the_lowest_free_ids(form, data):
    pool, history, _ = steps(data.draw, form, ["add"] * 6 + SHARED_CALLS)
    index, model, bound = nt.Index(form.dtype, key_shape=form.shape), {}, 0
    for call, keys, as_list in history:
        if call == "add":
            ids, new = index.add(form.pack(keys, as_list), return_new=True)
            for key, id_, is_new in zip(keys, ids, new, strict=True):
                assert is_new == (key not in model)
                free = next(n for n in itertools.count() if n not in model.values())
                assert id_ == model.setdefault(key, free)
                bound = max(bound, id_ + 1)
        else:
            index = follow_shared_call(index, model, call, keys, form.pack(keys, as_list))
            bound = 0 if call == "clear" else bound

        assert index[form.pack(pool, as_list)].tolist() == [model.get(key, -1) for key in pool]
        assert index.contains(form.pack(pool)).tolist() == [key in model for key in pool]
        keys, ids = index.export()
        assert ids.tolist() == sorted(model.values())
        assert form.unpack(keys) == form.unpack(index.keys_at(ids)) == sorted(model, key=model.get)
        assert (len(index), index.id_bound) == (len(model), bound)
