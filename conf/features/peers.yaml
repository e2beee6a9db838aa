# Their likeness, against that of the other rows of train and test with the same first text.
peers: {_target_: stackyard.features.words.pairs.Peers, pairs: null}
