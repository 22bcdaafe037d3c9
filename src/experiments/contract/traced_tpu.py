"""A real `TPUStrategy` over the process's logical CPUs. Steps are traced for it, and answer with ones."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from experiments.core.backend import tf
from experiments.core.quiet import quietly

# isort: split
from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction
from tensorflow.python.framework import kernels
from tensorflow.python.tpu.tpu_system_metadata import TPUSystemMetadata

STEP = "TPUReplicateMetadata"  # each replicated computation has one
# What the TPU's rewriting pass takes out, or turns into its own operations, before XLA compiles the rest.
REWRITTEN = {STEP, "TPUReplicatedInput", "TPUReplicatedOutput", "TPUCompilationResult"}
ONLY_ON_TPUS = {"CrossReplicaSum", "AllToAll"}


class _ChipName(str):
    """Names a CPU, and passes the strategy's test for a TPU."""

    def __contains__(self, part: Any) -> bool:
        return part == "device:TPU:" or super().__contains__(part)


class _Resolver(tf.distribute.cluster_resolver.TPUClusterResolver):
    def get_tpu_system_metadata(self) -> TPUSystemMetadata:
        cpus = tf.config.list_logical_devices("CPU")
        chips = [cpu._replace(name=_ChipName(f"/job:localhost/replica:0/task:0{cpu.name}")) for cpu in cpus]
        return TPUSystemMetadata(len(chips), 1, len(chips), None, chips)


def _replicated_nodes(graph: tf.Graph) -> list[Any]:
    definition = graph.as_graph_def()
    bodies = {function.signature.name: function.node_def for function in definition.library.function}

    def below(nodes: Iterable[Any], inside: bool) -> Iterator[Any]:
        for node in nodes:
            is_inside = inside or "_tpu_replicate" in node.attr
            if is_inside or node.op in REWRITTEN:
                yield node
            for value in node.attr.values():
                for called in (value.func, *value.list.func):
                    yield from below(bodies.get(called.name, ()), is_inside)

    return list(below(definition.node, False))


@contextmanager
def tracing() -> Iterator[dict[ConcreteFunction, list[Any]]]:
    """Lets `strategy=tpu` run. Yields, for each function that is called, the nodes that a TPU would get."""
    call, nodes_of = ConcreteFunction._call_flat, {}

    def call_unless_replicated(function: ConcreteFunction, *arguments: Any, **options: Any) -> Any:
        if tf.executing_eagerly() and function not in nodes_of:
            nodes_of[function] = _replicated_nodes(function.graph)
        if not (tf.executing_eagerly() and nodes_of[function]):
            return call(function, *arguments, **options)
        return tf.nest.map_structure(
            lambda output: None if output is None else tf.ones(output.shape, output.dtype),
            function.structured_outputs,
            expand_composites=True,
        )

    with (
        mock.patch.object(tf.distribute.cluster_resolver, "TPUClusterResolver", _Resolver),
        mock.patch.object(tf.tpu.experimental, "initialize_tpu_system"),
        mock.patch("experiments.devices.tpu.check_local"),
        mock.patch.object(ConcreteFunction, "_call_flat", call_unless_replicated),
    ):
        yield nodes_of


def obstacles(nodes: Iterable[Any]) -> Iterator[str]:
    """What would keep a TPU from compiling these nodes once and for all."""
    with quietly():
        tf.function(tf.sin, jit_compile=True)(0.0)  # XLA registers its kernels when it is first used
    if any(node.op == STEP and node.attr["padding_map"].list.s for node in nodes):
        yield "an input's shape is not static"
    for op in sorted({node.op for node in nodes} - REWRITTEN - ONLY_ON_TPUS):
        # Only the TPU wheel lists the TPU's kernels. XLA's backends share nearly all of theirs.
        if all(
            kernel.device_type != "XLA_CPU_JIT" for kernel in kernels.get_registered_kernels_for_op(op).kernel
        ):
            yield f"XLA has no kernel for {op}"
