_target_: distill
