"""A model as an ONNX graph: raw columns go in, and predictions come out.

The graph has the encoding, the calibration and the threshold. Each feature picks lines of one
table, whose sum is the first layer. All that follows is in double precision, so that a runtime adds
no rounding of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, helper, numpy_helper

from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.continuous_target import OUTPUT_LIMIT, ContinuousTarget
from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import BinnedColumn, RegionInput
from fedpriv.core.scales import warped
from fedpriv.datasets.as_trained import with_codebook
from fedpriv.datasets.conform import position_in
from fedpriv.datasets.encoding import MISSING, Block, Encoding
from fedpriv.datasets.region_input import spellings
from fedpriv.datasets.schema import Category, Date, Feature, Schema, fold
from fedpriv.datasets.values.cells import as_cells, spell
from fedpriv.datasets.values.column import FALSE, MISSING_SPELLINGS, TRUE, Column
from fedpriv.datasets.writing import Writing
from fedpriv.models.binned.bins import spans
from fedpriv.models.prediction import Predictor
from fedpriv.models.tasks.calibration import KNOTS
from fedpriv.models.tasks.correction import Correction

OUTPUTS = ("prediction", "probabilities")
_USUAL_CODES = range(-9, 100)
_LARGEST_WHOLE = 2**24  # up to here, float32 has every whole number
_COARSEST_STEP = 2e-5  # of the encoded range, from -1 to 1


@dataclass
class _Builder:
    prefix: str  # of the graph's own names. No feature's name starts with it
    writing: Writing
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: list[TensorProto] = field(default_factory=list)

    def __call__(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """Add a node, and return its output. An input that is no name becomes a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        name = name or f"{self.prefix}{len(self.nodes)}"
        domain = "ai.onnx.ml" * (operator == "LabelEncoder")
        self.nodes.append(helper.make_node(operator, names, [name], domain=domain, **attributes))
        return name

    def _constant(self, values: Any) -> str:
        name = f"{self.prefix}constant {len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name


def graph_of(schema: Schema, predictor: Predictor, writing: Writing) -> onnx.GraphProto:
    """Return the graph, which takes codes, labels and missing values as the table had them."""
    codes = writing.dialect.missing_codes
    features = [f.replace(missing_codes=(*f.missing_codes, *codes)) for f in schema.features]
    names, prefix = [each.name for each in features], "fedpriv/"
    if regions := predictor.regions:
        names.append(regions.column)
    while any(name.startswith(prefix) for name in names):
        prefix = f"_{prefix}"
    op, blocks = _Builder(prefix, writing), Encoding(schema).blocks
    prediction, probabilities = (_unused(name, names) for name in OUTPUTS)
    region = _region_place(op, schema, regions) if regions else None
    outputs = _network(op, features, blocks, region, predictor)
    if target := schema.target.continuous:
        scale = Block("", "number", 0, 1, low=target.min, high=target.max, log=target.log)
        kind = helper.np_dtype_to_tensor_dtype(number_type(scale))
        op("Cast", _unscaled(op, outputs, target, predictor.correction), to=kind, name=prediction)
        results = [helper.make_tensor_value_info(prediction, kind, ["N"])]
    else:
        chosen, chances = _classes(op, outputs, schema.classes, predictor)
        op("Gather", np.array([*schema.classes, ""], object), chosen, name=prediction)
        op("Cast", chances, to=TensorProto.FLOAT, name=probabilities)
        shape: list[str | int] = ["N", len(schema.classes)]
        results = [
            helper.make_tensor_value_info(prediction, TensorProto.STRING, ["N"]),
            helper.make_tensor_value_info(probabilities, TensorProto.FLOAT, shape),
        ]
    inputs = list(map(_input, features, blocks))
    if regions:
        optional = helper.make_optional_type_proto(_label_type())
        about = "A region. If it is empty, unknown or left out, the national model answers."
        inputs.append(helper.make_value_info(regions.column, optional, about))
    return helper.make_graph(op.nodes, "fedpriv", inputs, results, op.constants)


def _unused(name: str, taken: Sequence[str]) -> str:
    """Return `name`, with underscores added until it differs from the inputs' names."""
    while name in taken:
        name += "_"
    return name


def _codes(feature: Feature) -> Doubles:
    """Return the numbers that mean missing."""
    codes = () if isinstance(feature, Date) else feature.missing_codes
    return pd.to_numeric(pd.Series(codes), errors="coerce").dropna().to_numpy(np.float64)


def _input(feature: Feature, block: Block) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(number_type(block, _codes(feature)))
    about = "A number; NaN if missing."
    if isinstance(feature, Category):
        kind, about = TensorProto.STRING, "A label; empty if missing."
    elif isinstance(feature, Date):
        about = "A date, as days since 1970-01-01; NaN if missing."
    return helper.make_tensor_value_info(feature.name, kind, ["N", 1], about)


def _label_type() -> onnx.TypeProto:
    return helper.make_tensor_type_proto(TensorProto.STRING, ["N", 1])


def _region_place(op: _Builder, schema: Schema, regions: RegionInput) -> str:
    """Add nodes that find each row's position among the regions. The input may be left out."""

    def branch(operator: str, inputs: list[str], **attributes: Any) -> onnx.GraphProto:
        name = f"{op.prefix}{operator}"
        result = helper.make_tensor_value_info(name, TensorProto.STRING, [None, 1])
        node = helper.make_node(operator, inputs, [name], **attributes)
        return helper.make_graph([node], name, [], [result])

    labels = op(
        "If",
        op("OptionalHasElement", regions.column),
        then_branch=branch("OptionalGetElement", [regions.column]),
        else_branch=branch("Constant", [], value=numpy_helper.from_array(np.array([[""]], object))),
    )
    exact = {each: at for at, own in enumerate(spellings(schema, regions)) for each in own}
    cased = {to(key): at for key, at in exact.items() for to in (str.lower, str.upper, str.title)}
    places = cased | exact
    keys: Any = {"keys_strings": list(places), "values_int64s": list(places.values())}
    return op("LabelEncoder", labels, default_int64=len(regions.names), **keys)


def _network(
    op: _Builder,
    features: Sequence[Feature],
    blocks: Sequence[Block],
    region: str | None,
    predictor: Predictor,
) -> str:
    architecture = predictor.model.architecture
    if architecture.kind not in ("dense", "additive", "wide_deep"):
        raise FedprivError(
            f"Only built-in models can be exported, and this is model={architecture.kind}.",
            "Use its model.safetensors, or train with model=auto.",
        )
    exported = predictor.model.exported(predictor.weights)
    arrays = {name: each.astype(np.float64) for name, each in exported.items()}
    if not all(np.isfinite(each).all() for each in arrays.values()):
        raise FedprivError("The model has diverged.", "Train with a lower train.learning_rate.")
    if binning := architecture.binning:
        table, width = np.hstack([arrays["wide"], arrays["deep"]]), architecture.classes
        lines = [table[span] for span in spans(binning.columns)]
        own = slice(len(features))
        levels = _first_layer(op, features, blocks, binning.columns[own], lines[own], table[-1])
        if region:
            levels = op("Add", levels, _picked(op, lines[-1], region))
        outputs = op("Gather", levels, np.arange(width), axis=1)
        if not arrays["deep"].size:
            return outputs
        hidden = op("Relu", op("Gather", levels, np.arange(width, table.shape[1]), axis=1))
        return op("Add", outputs, op("MatMul", hidden, arrays["head"].T))
    weight, bias, *rest = arrays.values()
    lines = [weight.T[block.start : block.stop] for block in blocks]
    outputs = _first_layer(op, features, blocks, [None] * len(blocks), lines, bias)
    for weight, bias in zip(rest[::2], rest[1::2], strict=True):
        outputs = op("Add", op("MatMul", op("Relu", outputs), weight.T), bias)
    return outputs


def _first_layer(
    op: _Builder,
    features: Sequence[Feature],
    blocks: Sequence[Block],
    columns: Sequence[BinnedColumn | None],
    tables: Sequence[Doubles],
    bias: Doubles,
) -> str:
    total: Any = bias
    for feature, block, column, lines in zip(features, blocks, columns, tables, strict=True):
        if isinstance(feature, Category):
            # A value that the schema has no place for gives no answer.
            lines = np.vstack([lines, np.full(len(bias), np.nan)])
            own = _picked(op, lines, _place(op, feature, block))
        elif column is None:
            own = _scaled(op, feature, block, lines)
        else:
            own = _picked(op, lines, _bin(op, feature, block, column))
        total = op("Add", total, own)
    return str(total)


def _picked(op: _Builder, lines: Doubles, places: str) -> str:
    return op("Gather", lines, op("Reshape", places, [-1]))


def _place(op: _Builder, feature: Category, block: Block) -> str:
    """Add nodes that look up a category. ONNX cannot ignore case, so usual spellings are listed."""
    labels = {label: at for at, label in enumerate(feature.categories)}
    other = len(labels) if feature.other else len(block.categories)
    missing = len(block.categories) - 1 if feature.missing else other
    spelled = [*MISSING_SPELLINGS, "NaN", "NaT"]
    answers = set(map(fold, op.writing.dialect.not_missing))
    spelled = [each for each in spelled if fold(each) not in answers]
    wanted = dict.fromkeys(spelled, missing) | _synonyms(feature, op.writing, missing, other)
    if op.writing.lacks_labels and not all(label.isdigit() for label in labels):
        wanted |= dict.fromkeys(map(str, _USUAL_CODES), len(block.categories))  # no answer
    wanted |= labels | dict.fromkeys(feature.missing_codes, missing)
    cased = {to(key): at for key, at in wanted.items() for to in (str.lower, str.upper, str.title)}
    places = cased | {key: at for key, at in wanted.items() if key not in spelled} | labels
    places |= dict.fromkeys(("", MISSING, *feature.missing_codes), missing)
    keys: Any = {"keys_strings": list(places), "values_int64s": list(places.values())}
    return op("LabelEncoder", feature.name, default_int64=other, **keys)


def _synonyms(feature: Category, writing: Writing, missing: int, other: int) -> dict[str, int]:
    """Return the place of each code, label, yes and no, as `fedpriv predict` would find it."""
    written = writing.of(feature)
    ends = spell(np.array(written.missing_ranges, np.float64).ravel()).to_pylist()
    codes = [*TRUE, *FALSE, "1.0", "0.0", *ends, *written.missing_codes, *written.labels]
    found = {}
    plain = Column.from_text("", as_cells(codes))
    coded = with_codebook(replace(plain, labels=written.labels), written)
    blank = coded.blank | (coded.match(feature.missing_codes) >= 0)
    # Rows without a count, since the reader refuses a column in which many are strange.
    unseen = replace(coded, index=coded.index[:0])
    places = position_in(unseen, feature.categories)
    for cell, is_blank, at in zip(plain.cells.to_pylist(), blank, places, strict=True):
        if is_blank or at >= 0 or cell in written.labels:
            found[cell] = missing if is_blank else int(at) if at >= 0 else other
    # A label that looks like another's code wins.
    return found | {label: found[code] for code, label in written.labels.items()}


def _is_missing(op: _Builder, feature: Feature, block: Block) -> str:
    found = op("Or", op("IsNaN", feature.name), op("IsInf", feature.name))
    codes = _codes(feature)
    with np.errstate(over="ignore"):
        for code in codes.astype(number_type(block, codes)):
            found = op("Or", found, op("Equal", feature.name, code))
        for ends in op.writing.of(feature).missing_ranges:
            low, high = np.array(ends).astype(number_type(block, codes))
            outside = op("Or", op("Less", feature.name, low), op("Greater", feature.name, high))
            found = op("Or", found, op("Not", outside))
    return found


def _scaled(op: _Builder, feature: Feature, block: Block, lines: Doubles) -> str:
    missing, ends = _is_missing(op, feature, block), np.array([block.low, block.high], np.float64)
    value = op("Clip", op("Cast", feature.name, to=TensorProto.DOUBLE), *ends)
    if block.log:
        value = op("Mul", op("Sign", value), op("Log", op("Add", op("Abs", value), 1.0)))
        ends = warped(ends)
    level = op("Mul", op("Sub", value, ends.mean()), lines[:1] * 2 / np.ptp(ends))
    return op("Where", missing, lines[1:] if block.has_missing_flag else 0 * lines, level)


def _bin(op: _Builder, feature: Feature, block: Block, column: BinnedColumn) -> str:
    edges = np.array(column.edges, np.float32)
    largest = _raw(edges, block, number_type(block, _codes(feature)))
    above = op("Cast", op("Greater", feature.name, largest), to=TensorProto.INT64)
    missing = column.ordered if block.has_missing_flag else int(np.searchsorted(edges, 0))
    return op("Where", _is_missing(op, feature, block), missing, op("ReduceSum", above, [1]))


def _raw(edges: Floats, block: Block, kind: np.dtype[Any]) -> NDArray[Any]:
    """Return the largest number in each bin, where 0.3 counts as typed and not as 0.30000001."""
    low, high = (np.full(len(edges), float(end)) for end in (block.low, block.high))
    for _ in range(90):
        middle = (low + high) / 2
        typed = middle.astype(kind).astype(str).astype(np.float64)
        within = block.scale(typed).astype(np.float32) <= edges
        low, high = np.where(within, middle, low), np.where(within, high, middle)
    return low.astype(kind)


def _unscaled(op: _Builder, outputs: str, target: ContinuousTarget, correction: Correction) -> str:
    low, high = target.ends
    within = op("Clip", op("Reshape", outputs, [-1]), -OUTPUT_LIMIT, OUTPUT_LIMIT)
    if correction.shift:
        within = op("Clip", op("Add", within, correction.shift), -OUTPUT_LIMIT, OUTPUT_LIMIT)
    value = op("Add", op("Mul", within, (high - low) / (2 * OUTPUT_LIMIT)), (low + high) / 2)
    if target.log:
        value = op("Mul", op("Sign", value), op("Sub", op("Exp", op("Abs", value)), 1.0))
    if correction.knee is None:
        return value
    slope, level = correction.line(target)
    line = op("Add", op("Mul", within, slope), level)
    return op("Where", op("Less", within, correction.knee), line, value)


def _classes(
    op: _Builder, outputs: str, classes: Sequence[str], predictor: Predictor
) -> tuple[str, str]:
    """Return each row's class, or one past the last if it has none, and the probabilities."""
    slopes = np.array(predictor.calibration.slopes)
    if len(classes) == 2:
        odds = op("MatMul", outputs, np.array([[-1.0], [1.0]]))
        # A piecewise linear map is a line, and a hinge at each knot.
        knots, bends = np.array(KNOTS[: len(slopes) - 1]), np.diff(slopes)
        level = predictor.calibration.level - np.maximum(-knots, 0) @ bends
        line = op("Add", op("Mul", odds, slopes[0]), level)
        if len(bends):
            line = op("Add", line, op("MatMul", op("Relu", op("Sub", odds, knots)), bends[:, None]))
        logits = op("Mul", line, np.array([0.0, 1.0]))
        chosen = op("Cast", op("Greater", line, predictor.cut), to=TensorProto.INT64)
    else:
        logits = op("Mul", outputs, slopes[0])
        chosen = op("ArgMax", logits, axis=1)
    unknown = op("IsNaN", op("Gather", outputs, [0], axis=1))
    chosen = op("Reshape", op("Where", unknown, len(classes), chosen), [-1])
    return chosen, op("Softmax", logits, axis=1)


def number_type(block: Block, codes: ArrayLike = ()) -> np.dtype[Any]:
    """Return float32, unless it would blur the range, or take one of its values for a code.

    From 20240101 to 20240131, for example, float32 has only every second day.
    """
    ends = np.array([block.low, block.high], np.float64)
    if block.whole and np.abs(ends).max() <= _LARGEST_WHOLE:
        return np.dtype(np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        inwards = np.abs(np.spacing(ends.astype(np.float32))) * np.array([1, -1])
        steps = np.abs(block.scale(ends + inwards) - block.scale(ends))
        low, high = ends.astype(np.float32)
        rounded = np.asarray(codes, np.float64).astype(np.float32)
    blurred = (low <= rounded) & (rounded <= high) & (np.abs(rounded) > _LARGEST_WHOLE)
    exact_enough = (steps <= _COARSEST_STEP).all() and not blurred.any()
    return np.dtype(np.float32 if exact_enough else np.float64)
