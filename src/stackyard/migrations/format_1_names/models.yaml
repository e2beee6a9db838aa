# Format 1 pickled these classes. `classes` maps a path of format 1 to the current one. `attributes` maps the attribute
# names of format 1 to the current ones, by current class; an entry also applies to the subclasses.
classes:
  stackyard.ensemble.fitting.Fitted: stackyard.fitting.bag_model.FittedBag
  stackyard.fitting.fit.FittedBag: stackyard.fitting.bag_model.FittedBag
  stackyard.ensemble.heads.Head: stackyard.fitting.target_model.TargetModel
  stackyard.models.base.Setup: stackyard.models.base.LearnerConfig
attributes:
  stackyard.fitting.bag_model.FittedBag: {heads: models, start: margin_model}
  stackyard.fitting.target_model.TargetModel: {stages: iterations, own: learner_objective, present: present_classes}
  stackyard.models.booster.Booster: {uses_own_link: uses_library_link, custom: custom_objective}
  stackyard.models.base.LearnerConfig: {threads: n_jobs, most_rows: max_rows}
  stackyard.models.base.Learner: {takes_margin: supports_margin, takes_any_scale: supports_scaled_target}
