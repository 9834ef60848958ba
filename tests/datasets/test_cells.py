"""Python and Arrow read the same pattern, and must agree on what is untidy."""

from hypothesis import given
from hypothesis import strategies as st

from fedpriv.datasets.values.cells import as_cells, tidy, tidy_texts


@given(st.lists(st.text('a ="\n\t\x7f\xa0\u200be\u0301', max_size=5), max_size=2))
def test_a_row_is_tidied_as_a_column_is(texts):
    assert tidy_texts(texts) == tidy(as_cells(texts)).to_pylist()
