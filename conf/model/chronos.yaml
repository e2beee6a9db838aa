# Chronos-2, a pretrained forecaster that needs no training. Needs the extra `forecasting`.
name: chronos
learner: {_target_: stackyard.models.chronos.Chronos}
libraries: [chronos, torch, transformers]
encoding: levels
history: true
deterministic: true
gpu: true
params:
  checkpoint: amazon/chronos-2   # on the Hugging Face hub, or a directory
  context_length: 1024           # periods
  covariates: 2                  # at most; each takes as long as the target
  periods_per_pass: 1024         # of this checkpoint, for the cost only: each further block takes nine passes
cost: {cell: 3200000}   # nanoseconds of one core per token of 16 periods
