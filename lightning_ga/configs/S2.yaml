# The paper's scenario S2: φ starting from 230 to 280, mutated by a factor of 1.2.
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
  phi: {min: 230, max: 280, factor: 1.2}
fitness: {metric: error, split: train, mode: min}
stop: {target: 0.0, seconds: 3600}
