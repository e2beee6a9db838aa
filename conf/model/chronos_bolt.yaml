# A smaller and faster Chronos, which takes no covariates.
defaults: [chronos, _self_]
name: chronos_bolt
params: {checkpoint: amazon/chronos-bolt-small, covariates: 0, periods_per_pass: 64}
cost: {cell: 800000}   # nanoseconds of one core per token of 16 periods
