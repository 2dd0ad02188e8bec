# The same from the command line. In this folder: lightning-ga fit --config own_module.yaml
model: {class_path: own_module.Regressor, init_args: {width: 32, lr: 3e-3}}
data: {class_path: own_module.Diabetes}
method: {phi: 40}
stop: {generations: 4}
