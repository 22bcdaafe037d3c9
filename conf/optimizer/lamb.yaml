defaults: [adamw, _self_]
_target_: experiments.training.optimizers.lamb
epsilon: 1.0e-6
