# The paper's baseline: one SGD run of LeNet4 on MNIST, with no restart.
seed: 0
model: {class_path: lightning_ga.zoo.LeNet4}
data: {class_path: lightning_ga.zoo.MNIST, init_args: {batch_size: 32}}
# The paper let it run for an hour. After these six epochs the learning rate is 0.0000013, and it has stalled.
method: {name: sgd, phi: 11250}
fitness: {metric: error, split: train, mode: min}
stop: {generations: 1}
