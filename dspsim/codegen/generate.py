"""Turn a mapping into the one program that is simulated, interpreted and exported."""

from dspsim.codegen.builder import ProgramBuilder
from dspsim.codegen.dependencies import TensorAccess, order_tensor_access
from dspsim.codegen.frames import FrameEmitter
from dspsim.codegen.group import GroupEmitter
from dspsim.codegen.tiles import locate_tile
from dspsim.errors import InputError
from dspsim.ir.architecture import DDR
from dspsim.ir.expression import make_variable
from dspsim.ir.loop_nest import AffineAccess, Operand, TensorBinding
from dspsim.ir.mapping import Mapping, locate_in_batch
from dspsim.ir.program import Call, ConstantTiles, Interval, PortLocation, Program, SourceEntry
from dspsim.ir.view import View


def generate_program(mapping: Mapping) -> Program:
    builder = ProgramBuilder(mapping)
    _add_constant_tensors(builder)
    frames = FrameEmitter(builder)
    for index, group in enumerate(mapping.groups):
        frames.begin_group(index)
        if group.nests[0].nest.kind == "host":
            _emit_host_group(builder, index)
        else:
            GroupEmitter(builder, index).emit_commands()
        frames.end_group(index)
    if mapping.groups and not (mapping.has_barriers or mapping.frames):
        # One barrier signals the end of the run to the host.
        counters = dict.fromkeys(builder.final_writes)
        last_nest, last_group = len(builder.source_map) - 1, len(mapping.groups) - 1
        builder.add_delay(last_nest, last_group, 0, mapping.platform.barrier_cycles, counters)
    required_bytes, usable = builder.memory_sizes[DDR], mapping.platform.ddr.usable_bytes
    if required_bytes and not (mapping.platform.ddr.size_bytes or mapping.frames):
        raise InputError(
            "platform.ddr.size is 0, but a single inference starts with its data in DDR; "
            "set stream.schedule=latency to simulate frames that stay on chip"
        )
    if required_bytes > usable:
        raise InputError(
            f"the network needs {required_bytes} bytes of DDR for its weights and feature maps, "
            f"but {usable} bytes are available; raise platform.ddr.size, or use a narrower "
            "dtype or compression"
        )

    def locate_port(binding: TensorBinding) -> PortLocation:
        memory, address, _ = mapping.allocations[binding.view.storage]
        return PortLocation(binding, address, memory)

    graph = mapping.nest_graph
    inputs, outputs = (
        frames.locate_ports()
        if mapping.frames
        else (
            {name: locate_port(binding) for name, binding in bindings.items()}
            for bindings in (graph.inputs, graph.outputs)
        )
    )
    return Program(
        builder.architecture,
        tuple([queue.build_queue() for queue in builder.queues]),
        builder.memory_sizes,
        tuple(builder.constants),
        inputs,
        outputs,
        graph.tensors,
        tuple(builder.source_map),
        (*builder.live_ranges, *builder.tensor_live_ranges),
        tuple(builder.weights),
        frames.list_markers(),
    )


def _add_constant_tensors(builder: ProgramBuilder) -> None:
    """Constants that are read like feature maps, since they need padding or are outputs."""
    tables = [builder.mapping.allocations, *(frame.allocations for frame in builder.mapping.frames)]
    for storage, allocation in dict.fromkeys(item for table in tables for item in table.items()):
        if storage.load:
            operand = Operand(View.make_dense(storage, (storage.size,)), (AffineAccess(0),))
            bounds = (Interval(0, storage.size),)
            builder.constants.append(
                ConstantTiles(-1, allocation.memory, operand, bounds, allocation.address)
            )


def _emit_host_group(builder: ProgramBuilder, index: int) -> None:
    """One call on whole tensors in DDR, which takes no time."""
    group = builder.mapping.groups[index]
    nest = group.nests[0].nest
    instance = make_variable(0, group.batch_size, "instance")
    queue = builder.add_queue("host", index, group.core_set.first_unit, instance)
    builder.wait_for_release(queue)
    queue.entry_waits.append(builder.make_wait(builder.core_sets[group.core_set].barrier))
    *inputs, output = (
        locate_tile(operand, (), ()).get_tensor_region(
            *locate_in_batch(group.allocations, operand.view.storage, instance, group.batch_size)
        )
        for operand in (*nest.inputs, nest.output)
    )
    call = Call(len(builder.source_map), nest.kernel, (), tuple(inputs), output, None, 1, 1, None)
    builder.source_map.append(SourceEntry(nest.name, nest.step, index, nest.output))
    queue.add_command((), call)
    queue.lay_out()
    for operand in (*nest.inputs, nest.output):
        access = TensorAccess(queue, operand, operand is nest.output, lambda: None)
        order_tensor_access(builder, access, group)
    builder.group_starts.append(queue.completion)
