_target_: fgm
