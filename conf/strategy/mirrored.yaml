defaults: [auto, _self_]
name: mirrored
