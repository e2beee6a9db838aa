kind: local
workers: null   # as many as the machine grants
timeout: null   # seconds after which a fit counts as hung: half an hour, and more for a large table
gpu_fits: 1     # fits on the GPU at once
