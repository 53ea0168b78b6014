"""Random networks and chips, and a byte-level race check."""

import random

import numpy as np
from onnx.helper import make_node

from dspsim.codegen.verify import list_regions
from dspsim.interpreter.order import iterate_topologically
from dspsim.ir.architecture import LOCAL
from dspsim.ir.commands import CommandTable
from dspsim.ir.expression import Evaluator
from tests.support.onnx_models import save_model


def make_random_network(rng, path):
    """A convolution of any geometry, and then a few more nodes. Gives the file and its input."""

    def draw_integers(low, high, count):
        return [int(value) for value in rng.integers(low, high + 1, count)]

    def draw_normal(*shape):
        return rng.standard_normal(shape).astype(np.float32)

    rank, groups = int(rng.choice([1, 2, 2, 3, 3])), int(rng.choice([1, 1, 2, 5]))
    (inputs, outputs), taps = draw_integers(1, 12, 2), draw_integers(1, 3, rank)
    dilations, channels = draw_integers(1, 2, rank), groups * outputs
    space = [
        (k - 1) * d + extra
        for k, d, extra in zip(taps, dilations, draw_integers(1, 27 // rank, rank))
    ]
    x = draw_normal(*draw_integers(1, 2, 1), groups * inputs, *space)
    geometry = {
        "strides": draw_integers(1, 3, rank),
        "dilations": dilations,
        "pads": draw_integers(0, 2, 2 * rank),
    }
    weights = {
        "w": draw_normal(channels, inputs, *taps),
        "b": draw_normal(channels),
        "v": draw_normal(channels, channels, *[3] * rank),
        "m": draw_normal(7, 2 * channels),
    }
    pool = str(rng.choice(["MaxPool", "AveragePool"]))
    window = {"kernel_shape": [2] * rank, "strides": draw_integers(1, 2, rank)}
    window["pads"] = [1] * rank + draw_integers(0, 1, rank)
    nodes = [
        make_node("Conv", ["x", "w", "b"], ["c"], group=groups, **geometry),
        make_node("Relu", ["c"], ["r"]),
        make_node("Conv", ["r", "v"], ["d"], pads=[1] * 2 * rank),
        make_node("Add", ["d", "r"], ["a"]),
        make_node("Concat", ["a", "r"], ["j"], axis=1),
        make_node(pool, ["j"], ["y"], ceil_mode=int(rng.integers(2)), **window),
        make_node("GlobalAveragePool", ["y"], ["g"]),
        make_node("Flatten", ["g"], ["f"]),
        make_node("Gemm", ["f", "m"], ["z"], transB=1),
    ]
    return save_model(path, nodes, {"x": x}, weights, ("y", "z")), {"x": x}


def make_random_platform(rng):
    def draw_choice(*choices):
        return choices[rng.integers(len(choices))]

    pooled = draw_choice(False, False, True)
    return {
        "platform.cores": draw_choice(1, 2, 3, 5, 8, 16),
        "platform.local.size": draw_choice("4 KiB", "16 KiB", "128 KiB"),
        "platform.local.pooled": pooled,
        "platform.shared.size": draw_choice("8 KiB", "24 KiB", "1 MiB"),
        "platform.shared.mode": "scratchpad"
        if pooled
        else draw_choice("scratchpad", "scratchpad", "cache"),
        "platform.dma.direct": not pooled or draw_choice(False, True),
        "platform.dma.engines": draw_choice(1, 3, 8),
        "mapping.partition": draw_choice("auto", "region", "channel", "reduction"),
        "mapping.weights": draw_choice("auto", "staged", "direct"),
        "mapping.buffers": draw_choice("auto", 1, 2, 2),
        "mapping.layout": draw_choice("channels_last", "channels_last", "planes"),
        "mapping.conv3d": draw_choice("splice", "native"),
        "mapping.synchronization": draw_choice("dependencies", "dependencies", "barrier"),
        "mapping.pool3d": draw_choice("batch", "width", "height"),
    }


def make_random_chain(rng, path):
    """Convolutions, pools, resizes and residual blocks that can be fused. Gives file and input."""
    rank = int(rng.choice([1, 2, 2, 2, 3]))
    shape = [int(rng.integers(9, (90, 34, 13)[rank - 1])) for _ in range(rank)]
    channels, nodes, weights = int(rng.integers(1, 9)), [], {}
    x = rng.standard_normal((int(rng.choice([1, 1, 2])), channels, *shape)).astype(np.float32)

    def add_node(op, inputs, **attributes):
        nodes.append(make_node(op, inputs, [f"t{len(nodes)}"], f"n{len(nodes)}", **attributes))
        return nodes[-1].output[0]

    def add_weights(*shape):
        values = rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
        weights[f"w{len(weights)}"] = values.astype(np.float32)
        return f"w{len(weights) - 1}"

    def add_conv(source, inputs, outputs, size, stride=1, groups=1):
        operands = [add_weights(outputs, inputs // groups, *[size] * rank), add_weights(outputs)]
        geometry = {"strides": [stride] * rank, "pads": [size // 2] * 2 * rank, "group": groups}
        return add_node("Conv", [source, *operands], **geometry)

    current, scale = add_conv("x", channels, channels, 1), 1
    for _ in range(rng.integers(2, 6)):
        kinds = ["conv", "depthwise", "residual", "concat"]
        kinds += ["strided", "pool"] * (scale >= 1) + ["resize", "transposed"] * (scale <= 1)
        kind = rng.choice(kinds)
        size = int(rng.choice([1, 3, 3, 5]))
        width = int(rng.integers(1, 25))
        if kind in ("conv", "strided"):
            current = add_conv(current, channels, width, size, 1 + int(kind == "strided"))
            current, channels = add_node("Relu", [current]), width
        elif kind == "depthwise":
            current = add_conv(current, channels, channels, size, groups=channels)
        elif kind == "residual":
            branch = add_conv(add_conv(current, channels, width, 3), width, channels, size)
            current = add_node("Add", [branch, current])
        elif kind == "concat":
            branches = [add_conv(current, channels, width, each) for each in (1, 3)]
            current, channels = add_node("Concat", branches, axis=1), 2 * width
        elif kind == "pool":
            window = {"kernel_shape": [int(rng.integers(2, 4))] * rank, "strides": [2] * rank}
            window["pads"] = [int(rng.integers(2))] * 2 * rank
            current = add_node(str(rng.choice(["MaxPool", "AveragePool"])), [current], **window)
        elif kind == "resize":
            weights[f"scales{len(nodes)}"] = np.float32([1, 1, *[2] * rank])
            mode = str(rng.choice(["nearest", "linear"]))
            current = add_node("Resize", [current, "", f"scales{len(nodes)}"], mode=mode)
        else:
            size = int(rng.choice([2, 4]))
            geometry = {"strides": [2] * rank, "pads": [size // 2 - 1] * 2 * rank}
            operands = [current, add_weights(channels, width, *[size] * rank)]
            current, channels = add_node("ConvTranspose", operands, **geometry), width
        scale *= {"strided": 0.5, "pool": 0.5, "resize": 2, "transposed": 2}.get(kind, 1)
    nodes[-1].output[0] = "y"
    return save_model(path, nodes, {"x": x}, weights), {"x": x}


def list_accesses(table, site, iteration):
    """Each memory that one execution touches, the byte addresses, and whether it writes them."""
    index, evaluator = np.unravel_index(iteration, site.shape), Evaluator()
    unit = table.program.queues[site.queue].first_lane + index[-1]

    def evaluate_index(expression):
        return int(np.broadcast_to(evaluator.evaluate_index(expression), site.shape)[index])

    def list_addresses(region):
        addresses = np.array(evaluate_index(region.address))
        for extent, stride in zip(region.shape, region.strides_bytes):
            addresses = addresses[..., None] + np.arange(evaluate_index(extent)) * evaluate_index(
                stride
            )
        return addresses[..., None] + np.arange(region.dtype.itemsize)

    accesses = []
    for fill in site.fills:
        if evaluate_index(fill.condition) > 0:
            addresses = list_addresses(fill.target)
            is_border = np.ones(addresses.shape, bool)
            margins = [
                (evaluate_index(before), evaluate_index(after)) for before, after in fill.margins
            ]
            is_border[tuple(slice(a, n - b) for (a, b), n in zip(margins, addresses.shape))] = False
            accesses.append((fill.target.memory, addresses[is_border], True))
    for region, condition, is_write in list_regions(site):
        if evaluate_index(condition) > 0:
            accesses.append((region.memory, list_addresses(region).ravel(), is_write))
    return [((memory, unit * (memory == LOCAL)), *rest) for memory, *rest in accesses]


def find_races(program):
    """Pairs of commands that touch one byte, one of them writing, in no fixed order."""
    table = CommandTable(program)
    iterations, lane_indices, lanes = table.list_iterations(), {}, []
    for command in range(table.command_count):
        site = table.sites[table.site_indices[command]]
        queue = program.queues[site.queue]
        lane = (queue.role, queue.first_lane + iterations[command] % queue.instance_count)
        lanes.append(lane_indices.setdefault(lane, len(lane_indices)))
    # For each command, the latest one in each lane that is sure to have ended before it starts.
    known = np.full((table.command_count, len(lane_indices)), -1)
    writers, readers, races = {}, {}, []
    for command in iterate_topologically(table, lambda ready: ready.pop(0)):
        for other in table.list_predecessors(command):
            known[command] = np.maximum(known[command], known[other])
            known[command, lanes[other]] = max(known[command, lanes[other]], other)
        site = table.sites[table.site_indices[command]]
        for memory, addresses, is_write in list_accesses(table, site, iterations[command]):
            if memory not in writers:
                writers[memory], readers[memory] = np.full(program.memory_sizes[memory[0]], -1), {}
            earlier = set(np.unique(writers[memory][addresses]))
            if is_write:
                for latest in readers[memory].values():
                    earlier.update(np.unique(latest[addresses]))
                writers[memory][addresses] = command
            else:
                if lanes[command] not in readers[memory]:
                    readers[memory][lanes[command]] = np.full(len(writers[memory]), -1, np.int32)
                readers[memory][lanes[command]][addresses] = command
            races += [
                (other, command)
                for other in earlier - {-1, command}
                if known[command, lanes[other]] < other
            ]
    return races


def make_random_picker(seed):
    rng = random.Random(seed)
    return lambda ready: ready.pop(rng.randrange(len(ready)))
