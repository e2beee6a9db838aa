# A pretrained text encoder, fine-tuned in each fold. Needs the extra `nets`.
name: finetune
learner: {_target_: stackyard.models.finetuning.FineTunedEncoder}
libraries: [torch, transformers]
encoding: frame
gpu: true
params:
  checkpoint: sentence-transformers/all-MiniLM-L6-v2   # on the Hugging Face hub, or a directory
  max_tokens: 256
  epochs: 2
  learning_rate: 0.0001   # A larger encoder needs about 0.00002.
  batch_size: 32
space:
  learning_rate: {low: 0.00001, high: 0.0003, log: true}
cost: {cell: 1200000}   # nanoseconds of one core per token in training
