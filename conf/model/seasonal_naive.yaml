# The same period last year, or else last week.
defaults: [last_value, _self_]
name: seasonal_naive
params: {rule: season}
