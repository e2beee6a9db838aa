# Needs the extra `embeddings`.
embeddings:
  _target_: stackyard.features.words.embeddings.Embeddings
  model: Xenova/all-MiniLM-L6-v2   # on the Hugging Face hub, or a directory with an .onnx file and tokenizer.json
  file: onnx/model_quantized.onnx
  tokens: null                     # of each text; null takes as many as the budget allows, up to 2048
  window: 128                      # A longer text is embedded in windows of this many tokens, which are averaged.
  columns: null
