# For a metric that is computed within groups. Its other objectives are rank:pairwise and rank:map.
defaults: [xgboost, _self_]
name: xgboost_ranker
learner: {_target_: stackyard.models.rankers.XGBoostRanker}
gpu: false
params: {objective: "rank:ndcg", early_stopping_rounds: 80}
cost: {row: 400}
