# @package _global_
trainer: fused
attacks: []
experiment:
  name: offices
  jobs:
    # One office is a trusted curator. These jobs also train each office alone, and all pooled.
    - dataset=adult dataset.rows=4200 seed=0,1,2 mechanism.epsilon=1 mechanism=dp_sgd dataset.regions=1,7,34,70 baselines=true
    - dataset=adult dataset.rows=4200 seed=0,1,2 mechanism.epsilon=1 mechanism=distributed dataset.regions=7,34,70
