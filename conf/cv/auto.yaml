# Like the test: a forecast, in time order, or apart by group; and otherwise stratified.
kind: auto
folds: 5
repeats: 1
seed: 0
group: null     # a column whose rows stay together
pattern: null   # a regular expression that takes the group from that column's text
time: null      # the column that orders the rows
gap: 0          # distinct times left out before each scored block
column: null    # a column of train that holds each row's fold
file: null      # or a file that does, such as the one that `export` writes
series: null    # a forecast's columns that name a series
horizon: null   # its length, in periods
cuts: null      # the last date that each of its folds trains on
