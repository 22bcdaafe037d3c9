defaults: [auto, _self_]
name: tpu
