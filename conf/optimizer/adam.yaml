defaults: [adamw, _self_]
weight_decay: 0.0
