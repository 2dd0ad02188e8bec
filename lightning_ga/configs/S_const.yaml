# The paper's scenario with φ fixed at $PHI.
seed: 0
model: {class_path: lightning_ga.zoo.LeNet4}
data: {class_path: lightning_ga.zoo.MNIST, init_args: {batch_size: 32}}
method:
  name: weight_ga
  population: 10
  elite: 3
  cull_above: 0.8
  crossover_rate: 0.8
  mutation_rate: 0.2
  phi: $PHI
fitness: {metric: error, split: train, mode: min}
stop: {target: 0.0, seconds: 3600}
