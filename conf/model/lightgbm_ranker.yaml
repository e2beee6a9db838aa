# For a metric that is computed within groups. Its other objective is rank_xendcg.
defaults: [lightgbm, _self_]
name: lightgbm_ranker
learner: {_target_: stackyard.models.rankers.LightGBMRanker}
params: {objective: lambdarank, early_stopping_rounds: 80}
cost: {row: 250}
