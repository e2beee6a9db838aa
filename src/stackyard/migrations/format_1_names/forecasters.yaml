# Format 1 pickled these classes. `classes` maps a path of format 1 to the current one. `attributes` maps the attribute
# names of format 1 to the current ones, by current class; an entry also applies to the subclasses.
classes: {}
attributes:
  stackyard.models.forecasters.Forecaster: {typical: median}
