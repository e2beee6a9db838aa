defaults:
  - _self_
  - cv: auto
  - model: null
  - features: []
  - portfolio: null
  - stack: null
  - blend: fitted
  - engine: local
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# The competition. output/ remembers schema, metric, target, id, weight, group, classes, related, drop, read and cv.
# The value `auto` forgets one.
input: input
output: output
schema: null            # a YAML file that states how the competition is read, in whole or in part, like output/schema.yaml;
                        # `refresh` infers the schema again
metric: null            # auc, logloss, accuracy, qwk, map3, rmse, rmsle, mae, …
target: null            # a column, or a list of them
id: null
weight: null            # a column of sample weights, or an expression such as 1 + 4 * IsHoliday
group: null             # the query or period column of a metric that is computed within groups
related: null           # none, or changes to how side tables join: related.visits.key=[patient]
keep: []                # feature groups (a link, or a source column) to use although train and test differ in them
classes: null           # the labels in order: lowest grade first, or the positive class last
read:
  train: null           # file names, where they are not the usual ones
  test: null
  sample: null
  encoding: utf-8
  decimal: null         # point or comma, where the numbers do not show it
  dayfirst: null        # true or false, where the dates do not show it

# A member
name: null
model: {}
features: {}
seed: 0                 # moves the bags, never the folds
bag:
  count: null           # 3 for one model; a portfolio sets its own
  rows: 1.0             # the share of training rows that each bag draws
  replace: false        # draw them with replacement
  shuffle: false
  columns: 1.0
  jitter: {}            # reg_lambda: 1.0 scales that parameter by up to 1 + 1.0, up or down, in each bag
  aggregate: mean       # mean, median or vote
drop: []                # column names or patterns, added to the remembered ones; [] forgets them all
keep_id: false          # let models see the id
filter: null            # train only on rows for which this pandas query holds; every row is still scored
transform: null         # log, log1p, sqrt or {forward: module.function, inverse: module.function}
postprocess: null       # module.function(predictions, rows), applied to OOF and test alike
extra:                  # more training rows, never scored
  file: null
  weight: 1.0
  flag: false           # add a column that marks them
pseudo: null            # a level-1 member that labels the test rows, which are then trained on too
pseudo_soft: true       # its probabilities, rather than its likeliest class
pseudo_threshold: 0.0   # the least probability of that class; for numbers, the share of least certain rows left out
pseudo_weight: 1.0
refit: false            # predict the test rows from a fit on all rows
trial: null             # train on this many folds only, and compare with the member named by `against`
against: null

# Many members
portfolio: {}
budget: null            # seconds, from the command's start to the submission
tune:
  trials: null          # a total for the study; 50 when neither this nor a budget is given
  objective: member     # member, or stack for what a trial adds to the other members
  keep: 3               # trials that become members
  bags: null            # per trial: 1 for an ensemble such as a booster, and otherwise 3
  max_bags: 10          # per winner
  replace: false        # also search bag.replace
  jitter: []            # also search the jitter of these parameters
  space: {}             # changes to the model's space; null removes a parameter

# Stacking and blending
stack: {}
levels: null            # for `run`, the stackers of each level, as in [[linear, gbm], [linear]]
level: null             # for `stack`, the level to make: 2 unless given
members: []             # names or patterns
exclude: []
best: null              # only the best so many
passthrough: false      # give a stacker the original features too
retrain: false          # train a cascade's later members on only the rows that reach them

# Files in and out
to: null
note: null              # kept with a submission
submission: null        # the number of an earlier one, to write it again or to annotate it
public: null            # its score on the public leaderboard
file: null              # new rows for `predict`, or a directory for `import`
side: []                # files with more side rows, for `predict`
oof: null
test: null
folds: null             # a teammate's folds
bundle: null            # a file from the `bundle` stage, for `predict` on another machine
checksum: null          # that the stage printed for it
public_share: 0.2       # of the test rows that the public leaderboard scores, for `finals`
confirm: false          # let `clean` remove what it lists

device: cpu
model_mb: 20            # a larger fitted model is not stored, and `predict` refits it
cache_mb: 4000          # of features kept between commands; the least recently used go first

hydra:
  run:
    dir: ${output}/logs/hydra
  sweep:
    dir: ${output}/logs/hydra
  output_subdir: null
  job:
    chdir: false
