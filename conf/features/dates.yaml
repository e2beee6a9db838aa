# Every member has these. Name the set only to change its settings.
dates: {_target_: stackyard.features.dates.Dates, cycles: true}
