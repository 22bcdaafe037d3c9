defaults: [auto, _self_]
name: cpu
