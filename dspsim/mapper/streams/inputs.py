"""Copy a frame's inputs to shared memory, so that cores that share them read DDR once."""

from dataclasses import replace

from dspsim.ir.kernel_spec import ElementwiseParameters, KernelSpec
from dspsim.ir.loop_nest import AffineAccess, LoopDimension, LoopNest, LoopNestGraph, Operand
from dspsim.ir.scalar import ScalarOperation
from dspsim.ir.view import Storage, View


def copy_inputs(graph: LoopNestGraph) -> LoopNestGraph:
    """Each copy is a step of the first layer that reads the input."""
    written = {nest.output.view.storage for nest in graph.nests}
    inputs = {each.view.storage for each in graph.inputs.values()} - graph.on_chip - written
    copies: dict[Storage, Storage] = {}
    nests = []
    for nest in graph.nests:
        operands = list(nest.inputs)
        for index, operand in enumerate(nest.inputs):
            source = operand.view.storage
            if source not in inputs or nest.kind == "host":
                continue
            if source not in copies:
                copies[source] = replace(source, name=f"{source.name}/copy")
                nests.append(_build_copy_nest(nest, source, copies[source]))
            operands[index] = operand._replace(view=operand.view._replace(storage=copies[source]))
        is_changed = any(new is not old for new, old in zip(operands, nest.inputs))
        nests.append(replace(nest, inputs=tuple(operands)) if is_changed else nest)
    return replace(graph, nests=tuple(nests))


def _build_copy_nest(consumer: LoopNest, source: Storage, target: Storage) -> LoopNest:
    def access_all(storage: Storage) -> Operand:
        return Operand(View.make_dense(storage, (storage.size,)), (AffineAccess(0),))

    load = ScalarOperation("load", source.dtype, (), (0,))
    store = ScalarOperation("store", source.dtype, (0,))
    return LoopNest(
        consumer.name,
        consumer.op,
        (LoopDimension("values", source.size, "channel"),),
        (access_all(source),),
        access_all(target),
        KernelSpec("elementwise", ElementwiseParameters(), (load, store), ((0,),), (0,)),
        "elementwise",
        consumer.precision,
        step="input copy",
    )
