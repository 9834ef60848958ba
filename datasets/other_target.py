"""A region's rows for a model of another column than its schema's target.

They are made from the rows as they were first read, and never from the file. So no record can make
this fail, and everybody stays in the same part: for training, or held out.
"""

import numpy as np

from fedpriv.core.rows import RegionRows, Rows
from fedpriv.datasets.columns import as_targets, find_feature, predicting
from fedpriv.datasets.encoding import Encoding
from fedpriv.datasets.schema import Schema


def rows_predicting(rows: RegionRows, schema: Schema, column: str) -> RegionRows:
    """Return the rows as `predicting(schema, column)` encodes them.

    `rows` are a real node's, read with `schema`. Those with no value of the column are left out.
    """
    if (wanted := predicting(schema, column)) == schema:
        return rows
    assert rows.whole is not None
    values, encoding = rows.whole.values, Encoding(wanted)
    y, known = as_targets(values[wanted.target.column], find_feature(schema, column), wanted.target)
    parts = rows.train, rows.test, rows.shadow
    sources = np.sort(np.concatenate([part.source for part in parts]))  # `whole` is in this order

    def encoded(part: Rows) -> Rows:
        places = np.searchsorted(sources, part.source)
        kept, places = part.take(known[places]), places[known[places]]
        x = encoding.expand([values[feature.name][places] for feature in wanted.features])
        return Rows(x, y[places], kept.source, kept.weight, kept.groups, kept.person)

    train, test, shadow = map(encoded, parts)
    return RegionRows(rows.name, train, test, shadow, rows.whole)
