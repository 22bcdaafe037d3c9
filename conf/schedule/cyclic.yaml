defaults: [linear, _self_]
_target_: experiments.training.schedules.cyclic
