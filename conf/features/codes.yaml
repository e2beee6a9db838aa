# Parts of compound codes such as B/0/P.
codes: {_target_: stackyard.features.codes.Codes}
