# `run` stops at the stackers.
name: none
