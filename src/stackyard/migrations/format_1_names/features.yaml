# Format 1 pickled these classes. `classes` maps a path of format 1 to the current one. `attributes` maps the attribute
# names of format 1 to the current ones, by current class; an entry also applies to the subclasses.
classes:
  stackyard.features.base.Levels: stackyard.features.base.CategoryEncoder
  stackyard.features.own.OwnStep: stackyard.features.custom.CustomStep
  stackyard.features.encoders._Number: stackyard.features.column_encoders.NumberColumnEncoder
  stackyard.features.encoders._Category: stackyard.features.column_encoders.CategoryColumnEncoder
  stackyard.features.encoders.BlocksOnly: stackyard.features.encoders.TermEncoder
  stackyard.features.terms.Tfidf: stackyard.migrations.format_1_features.Format1TermVectorizer
attributes:
  stackyard.features.base.CategoryEncoder: {known: levels}
  stackyard.features.blocks.BlockEncoder: {weights: idf, kept: column_indices}
  stackyard.features.bounds.Bounds: {wild_below: lower_outlier_threshold, wild_above: upper_outlier_threshold}
  stackyard.features.codes.Codes: {numeric: is_numeric_part}
  stackyard.features.column_encoders.CategoryColumnEncoder:
    {levels: encoder, many: is_high_cardinality, indicated: indicator_codes, own_width: level_width}
  stackyard.features.column_encoders.NumberColumnEncoder:
    {style: encoding, is_rooted: uses_square_root, flags_missing: has_missing_indicator}
  stackyard.features.crosses.Crosses: {levels: encoders}
  stackyard.features.custom.CustomStep: {keeps_sparse: allows_sparse}
  stackyard.features.encoders.Encoder: {style: encoding}
  stackyard.features.encoders.SplineEncoder: {slots: categories}
  stackyard.features.numeric.GroupStatistics: {tables: statistics}
  stackyard.features.pipeline.Pipeline:
    {once: stateless_steps, own: custom_steps, built_in: builtin_steps, takes_sparse: accepts_sparse}
  stackyard.features.step.Step: {chosen: selected_columns, drops: dropped_columns}
  stackyard.features.text.Text: {words: max_terms, ngrams: max_ngram, longest: max_length, fitted: models}
  stackyard.features.words.ngrams.Ngrams: {letters: use_characters, longest: max_length, lists: list_columns}
  stackyard.models.estimator.Estimator: {stages: rounds_param}
  stackyard.models.linear.KernelRidge: {components: n_components}
  stackyard.models.tabm.TabM: {columns: column_count}
  stackyard.models.terms.CalibratedLinearLearner: {mean: target_mean}
  stackyard.models.terms.NaiveBayes: {centres: bin_means, prior: log_prior}
