# For a metric that is computed within groups. Its other objectives include QuerySoftMax and YetiRank.
defaults: [catboost, _self_]
name: catboost_ranker
learner: {_target_: stackyard.models.rankers.CatBoostRanker}
gpu: false
params: {loss_function: QueryRMSE, n_estimators: 500}
cost: {row: 60, boosted: false, least: 100}   # It cannot be stopped between rounds.
