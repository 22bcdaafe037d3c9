defaults: [auto, _self_]
name: multi_worker
