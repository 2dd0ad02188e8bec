# CoDeepNEAT evolves blueprints and modules for the 8×8 digits, in small populations.
seed: 0
model: {class_path: lightning_ga.zoo.BlockGraph}
data: {class_path: lightning_ga.zoo.Digits, init_args: {batch_size: 64}}
method:
  name: codeepneat
  blueprints: 6
  modules: 10
  networks: 12
  filters: [8, 32]
  phi: 63           # Three epochs.
  final_phi: 630
stop: {generations: 5}
