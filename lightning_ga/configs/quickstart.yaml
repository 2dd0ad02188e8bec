# A small MLP on scikit-learn's digits. Needs no download and ends within a minute.
seed: 0
model: {class_path: lightning_ga.zoo.MLP, init_args: {inputs: 64, hidden: [64]}}
data: {class_path: lightning_ga.zoo.Digits, init_args: {batch_size: 32}}
method:
  name: weight_ga
  population: 8
  elite: 2
  phi: {min: 50, max: 300}
fitness: {metric: error, split: train, mode: min}
stop: {target: 0.0, generations: 8, seconds: 25}
