# Drops, inside the fold, each column that does no better than this share of shuffled copies.
select: {_target_: stackyard.features.selection.Select, share: 0.97}
