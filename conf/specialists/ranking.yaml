# They come first under NDCG or mean average precision within groups.
when: {ranking: [1, null]}
members:
  - {model: lightgbm_ranker, share: 2}
  - {model: xgboost_ranker}
