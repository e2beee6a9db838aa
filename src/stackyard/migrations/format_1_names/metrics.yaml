# Format 1 pickled these classes. `classes` maps a path of format 1 to the current one. `attributes` maps the attribute
# names of format 1 to the current ones, by current class; an entry also applies to the subclasses.
classes:
  stackyard.competition.objective.Objective: stackyard.metrics.objective.Objective
  stackyard.competition.task.Task: stackyard.metrics.task.Task
  stackyard.competition.submission.SubmissionForm: stackyard.dataset.submission.SubmissionForm
  # A bundle holds its metric, which decides the form of the answers. Its function is never called.
  stackyard.competition.metrics.Metric: stackyard.metrics.catalog.Metric
  stackyard.competition.metrics._one_against_rest: stackyard.metrics.functions.compute_auc
  stackyard.competition.metrics._gini: stackyard.metrics.functions.compute_gini
  stackyard.competition.metrics._log_loss: stackyard.metrics.functions.compute_log_loss
  stackyard.competition.metrics._brier: stackyard.metrics.functions.compute_brier_score
  stackyard.competition.metrics._map_at: stackyard.metrics.functions.compute_class_map
  stackyard.competition.metrics._ndcg_at: stackyard.metrics.functions.compute_class_ndcg
  stackyard.competition.metrics._smape: stackyard.metrics.functions.compute_smape
  stackyard.competition.metrics._correlation: stackyard.metrics.functions.compute_pearson
  stackyard.competition.metrics._error_rate: stackyard.metrics.functions.compute_error_rate
  stackyard.competition.metrics._poisson_deviance: sklearn.metrics.mean_poisson_deviance
  stackyard.competition.confusion.f1: stackyard.metrics.confusion.compute_f1
  stackyard.competition.confusion.balanced_accuracy: stackyard.metrics.confusion.compute_balanced_accuracy
  stackyard.competition.confusion.mcc: stackyard.metrics.confusion.compute_mcc
  stackyard.competition.confusion.kappa: stackyard.metrics.confusion.compute_kappa
attributes:
  stackyard.metrics.objective.Objective: {classes: class_count}
  stackyard.models.stackers.Blend: {shares: quantile_levels}
  stackyard.dataset.submission.SubmissionForm: {doubt: spelling_error}
  stackyard.metrics.catalog.Metric:
    {takes: input_kind, tuned: fits_decision, pooled: is_pooled, counts_a_window: is_median_based, running: import_context}
