# A negative weight lets one member correct the bias of another. It needs a stronger penalty.
defaults: [linear, _self_]
name: signed
params: {alpha: 30.0, nonnegative: false}
