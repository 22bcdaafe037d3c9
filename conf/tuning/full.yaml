method: full
size: null
init_scale: null
