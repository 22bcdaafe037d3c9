defaults: [adamw, _self_]
_target_: adamw # which is Adam when nothing decays
weight_decay: 0.0
