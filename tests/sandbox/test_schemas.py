import datetime
import uuid
from typing import Annotated, Literal

import pydantic
from hypothesis import given, settings
from hypothesis import strategies as st

from modelgate.sandbox.schemas import example_of
from modelgate.sandbox.wire import encode


def bounded(kind, **bounds):
    return Annotated[kind, pydantic.Field(**bounds)]


leaves = st.one_of(
    st.sampled_from([str, int, float, bool, None, datetime.date, uuid.UUID, Literal["a", "b"], tuple[int, str]]),
    st.integers(-50, 50).map(lambda low: bounded(int, gt=low, le=low + 3, multiple_of=3)),
    st.integers(-5, 5).map(lambda low: bounded(float, gt=low, lt=low + 0.5)),
    st.integers(0, 40).map(lambda size: bounded(str, min_length=size, max_length=size)),
)
shapes = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.tuples(inner, st.integers(0, 3)).map(lambda pair: bounded(list[pair[0]], min_length=pair[1])),
        st.tuples(inner, inner).map(lambda pair: pydantic.create_model("Pair", a=(pair[0], ...), b=(pair[1], ...))),
    ),
    max_leaves=6,
)


class Tree(pydantic.BaseModel):
    children: list["Tree"]
    parent: "Tree | None"


@settings(derandomize=True, deadline=None, max_examples=60)
@given(shapes | st.just(Tree))
def test_an_example_conforms_to_its_schema(shape):
    adapter = pydantic.TypeAdapter(shape)
    adapter.validate_json(encode(example_of(adapter.json_schema(), "some text")), strict=True)
