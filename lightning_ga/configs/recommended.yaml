# The default method on LeNet4 and MNIST, with lightly warped training images.
seed: 0
model: {class_path: lightning_ga.zoo.LeNet4}
data: {class_path: lightning_ga.zoo.MNIST, init_args: {batch_size: 32, val_size: 5000, augment: 1.0}}
# LeNet4's own schedule is the paper's, which dies away within 5,000 steps.
# Two lines train to the end, and in each generation the worse starts again from the mean of both.
method: {name: recommended, schedule: falling, population: 2, copy_weights: true, crossover: average}
# The subset only shortens the pass that records the training error.
fitness: {metric: val_loss, split: val, subset: 5000}
stop: {steps: 72000}
