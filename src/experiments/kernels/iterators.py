"""A strategy's input, without the threads that tune it."""

from experiments.core.backend import Dataset, Strategy, tf
from experiments.features import pipeline
from experiments.features.plan import Plan

# isort: split
from tensorflow.python.data.ops import multi_device_iterator_ops


def _stop_tuning_device_iterators() -> None:
    """A strategy's iterators ignore a dataset's options, and each starts a tuning thread. That thread can
    miss its cancellation, and dropping the iterator then blocks for a minute."""
    create = multi_device_iterator_ops._create_device_dataset
    multi_device_iterator_ops._create_device_dataset = lambda *arguments: create(*arguments).with_options(
        pipeline.without_autotuning()
    )


_stop_tuning_device_iterators()


def distributed(plan: Plan, strategy: Strategy) -> Dataset:
    def for_worker(context: tf.distribute.InputContext) -> Dataset:
        count = context.num_replicas_in_sync // context.num_input_pipelines
        replicas = range(context.input_pipeline_id * count, (context.input_pipeline_id + 1) * count)
        return pipeline.dataset(plan, replicas)

    # Every replica has an element at every step, so they need not confer about running out.
    strategy.extended.experimental_enable_get_next_as_optional = False
    return strategy.distribute_datasets_from_function(for_worker)
