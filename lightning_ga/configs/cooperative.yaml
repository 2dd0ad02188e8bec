# Three layers, each a small genetic program, cooperate on the 8×8 digits.
seed: 0
model: {class_path: lightning_ga.zoo.ProgramChain}
data: {class_path: lightning_ga.zoo.Digits, init_args: {batch_size: 128}}
method: {name: cooperative, widths: [16, 16]}
stop: {generations: 31}   # The founder and 30 cycles.
