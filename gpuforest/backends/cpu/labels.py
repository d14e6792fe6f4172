"""A node's labels and weights as integers, packed into the words that histograms add up.

A word is an int64 with two int32 halves, so that one addition does the work of three:

    the first channel:  | label | draws: 20, rows: 12 |    for classes, the row's own channel
    a further channel:  | label | marked rows |
    the side plane:     | weight | 0 |

The side plane exists only with case weights. Labels with marks are drawn once each, so the first
channel's marked rows take the place of the draws.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.cuts import SQUARES
from gpuforest.backends.cpu.jit import inline, int64
from gpuforest.backends.cpu.lanes import (
    LANES,
    Vector,
    convert,
    gather,
    lane_numbers,
    largest,
    load,
    lowest_bits,
    lowest_one,
    maximum,
    minimum,
    rint,
    select,
    smallest,
    splat,
    store,
    union,
    zeros_like,
)
from gpuforest.backends.cpu.sampling import ROW_MASK
from gpuforest.backends.layout import (
    LABEL_SCALE,
    LEAST_ORIGIN,
    LEAST_REACH,
    MOST_ORIGIN,
    ROW_BITS,
    WEIGHT_SCALE,
    Array,
    Labels,
    Rules,
    Training,
)

TALLY_BITS = 12
STRIP_ROWS = 256  # rows whose words and buckets are staged together, within the L1 cache
CLASSES, INFLUENCES = int(Labels.CLASSES), int(Labels.INFLUENCES)


class Node(NamedTuple):
    """A node's rows. Reading LANES past the end of either array gives other rows', or zeros."""

    entries: Array
    y: Array  # channel 0, or the class; further channels are read from the targets


class Scales(NamedTuple):
    planes: int  # channels, or classes in the node; 0 if its labels are all alike
    label: float
    weight: float


class Words(NamedTuple):
    """The words of a strip of rows, or of a whole node, and what is needed to make them."""

    centres: Array  # by channel
    origins: Array  # as `Terms.origins`
    class_planes: Array  # by class; the classes in the node take consecutive planes
    channels: Array  # (words a row, rows)
    side: Array
    planes: Array  # the plane of each row's first word

    @classmethod
    def for_rules(cls, rules: Rules, rows: int) -> "Words":
        per_row = 1 if rules.labels == Labels.CLASSES else rules.channels
        return cls(
            np.zeros(rules.channels),
            np.zeros(rules.channels, np.float32),
            np.zeros(rules.channels, np.uint32),
            np.zeros((per_row, rows), np.int64),
            np.zeros(rows, np.int64),
            np.zeros(rows, np.uint32),
        )


@inline
def _target(training: Training, entries: Vector, column: int) -> Vector:
    rows = convert(entries & ROW_MASK, np.int64)
    return gather(training.targets, rows * training.targets.shape[1] + column)


@inline
def _channel(training: Training, node: Node, first: int, channel: int) -> Vector:
    return _target(training, load(node.entries, first), channel) if channel else load(node.y, first)


@inline
def _masses(training: Training, entries: Vector) -> Vector:
    draws = convert(convert(entries >> ROW_BITS, np.int32), np.float64)
    return draws * gather(training.weights, entries & ROW_MASK) if training.weights.size else draws


@inline
def _number_classes(node: Node, classes: int, planes: Array) -> int:
    """Give each class in the node its plane, and count them. They are sought 32 at a time."""
    rows, count, one = len(node.y), 0, splat(np.uint32, 1)
    for lowest in range(0, classes, 32):
        seen = splat(np.uint32, 0)
        for first in range(0, rows, LANES):
            labels = convert(convert(load(node.y, first), np.int32) - lowest, np.uint32)
            seen |= select((lane_numbers() < rows - first) & (labels < 32), one << (labels & 31), 0)
        present = int64(union(seen))
        while present:
            planes[lowest + lowest_one(present)] = count
            count, present = count + 1, present & (present - 1)
    return count


@inline
def measure(training: Training, rules: Rules, node: Node, words: Words) -> Scales:
    rows, reach, planes = len(node.entries), 0.0, rules.channels
    if rules.labels == CLASSES:
        planes = _number_classes(node, rules.channels, words.class_planes)
        reach = planes - 1.0
    else:
        for channel in range(planes):
            lows, highs = splat(np.float64, np.inf), splat(np.float64, -np.inf)
            for first in range(0, rows, LANES):
                y, inside = _channel(training, node, first, channel), lane_numbers() < rows - first
                lows = select(inside, minimum(lows, y), lows)
                highs = select(inside, maximum(highs, y), highs)
            low, high = smallest(lows), largest(highs)
            words.centres[channel] = centre = (
                low / 2 + high / 2 if rules.criterion == SQUARES else low
            )
            reach = max(reach, high - centre, centre - low)
    if not reach > LEAST_REACH:
        return Scales(0, 0.0, 0.0)

    heaviest = splat(np.float64, 0.0)
    for first in range(0, rows, LANES):
        masses = _masses(training, load(node.entries, first))
        heaviest = select(lane_numbers() < rows - first, maximum(heaviest, masses), heaviest)
    if training.weights.size:
        label, weight = LABEL_SCALE / (reach * WEIGHT_SCALE), WEIGHT_SCALE / largest(heaviest)
    else:
        label, weight = LABEL_SCALE / (reach * largest(heaviest)), 1.0
    if rules.criterion != SQUARES and rules.labels != CLASSES:
        for channel in range(planes):
            centre = words.centres[channel]
            words.origins[channel] = (centre > 0) * min(
                max(centre * label, LEAST_ORIGIN), MOST_ORIGIN
            )
    return Scales(planes, label, weight)


@inline
def _marks(rules: Rules, y: Vector) -> Vector:
    return lowest_bits(y) & rules.balanced


@inline
def _word(high: Vector, low: Vector) -> Vector:
    return (convert(convert(high, np.int32), np.int64) << 32) | convert(low, np.int64)


@inline
def quantise(
    training: Training, rules: Rules, node: Node, scales: Scales, start: int, words: Words
) -> None:
    """Make as many words as have room, from row `start` of the node on."""
    room = len(words.side)
    size = min(room, len(node.entries) - start)
    for offset in range(0, size, LANES):
        entries = load(node.entries, start + offset)
        weights = _masses(training, entries)
        marks = _marks(rules, load(node.y, start + offset))
        tallies = (marks if rules.balanced else entries >> ROW_BITS) << TALLY_BITS | 1
        if training.weights.size:
            weights = maximum(rint(weights * scales.weight), 1.0)
            store(words.side, offset, _word(weights, zeros_like(tallies)))
        if rules.labels == CLASSES:
            store(words.channels, offset, _word(weights, tallies))
            classes = convert(load(node.y, start + offset), np.int32)
            store(words.planes, offset, gather(words.class_planes, classes))
            continue
        for channel in range(scales.planes):
            y = _channel(training, node, start + offset, channel)
            labels = rint(weights * ((y - words.centres[channel]) * scales.label))
            counts = _marks(rules, y) if channel else tallies
            store(words.channels, channel * room + offset, _word(labels, counts))
