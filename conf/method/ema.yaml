_target_: ema
