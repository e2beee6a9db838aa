# The mean of the last eight values, of the same weekday if there are weekdays.
defaults: [last_value, _self_]
name: recent_mean
params: {rule: mean}
