"""`python -m stand_ins.traced_tpu COMMAND...` traces each command for a TPU, and prints a line of JSON."""

import json
import shlex
import sys

import experiments
from experiments.contract import traced_tpu
from experiments.core.backend import tf

if __name__ == "__main__":
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    run = None
    for command in sys.argv[1:]:
        with traced_tpu.tracing() as functions:
            run = experiments.run(*shlex.split(command.replace("LAST_RUN", str(run))), "strategy=tpu").run
        nodes = [node for step in functions.values() for node in step]
        steps = sum(node.op == traced_tpu.STEP for node in nodes)
        print(json.dumps({"steps": steps, "obstacles": list(traced_tpu.obstacles(nodes))}), flush=True)
