"""onnxruntime-genai, which makes its ONNX Runtime sessions natively and keeps the cache to itself."""
