_target_: rdrop
