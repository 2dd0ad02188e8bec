# CGP-CNN evolves a convolutional network for the 8×8 digits, on a small grid.
seed: 0
model: {class_path: lightning_ga.zoo.BlockGraph}
data: {class_path: lightning_ga.zoo.Digits, init_args: {batch_size: 64}}
method:
  name: cgp_cnn
  rows: 3
  columns: 8
  reach: 3
  active: [3, 10]
  filters: [8, 16]
  phi: 105          # Five epochs.
  final_phi: 630
stop: {generations: 15}
