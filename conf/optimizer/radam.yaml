defaults: [adamw, _self_]
_target_: experiments.training.optimizers.radam
weight_decay: 0.0
epsilon: 1.0e-7
