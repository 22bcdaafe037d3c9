_target_: contrastive
