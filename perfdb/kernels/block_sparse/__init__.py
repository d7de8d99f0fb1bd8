"""Block-sparse attention with the semantics of ONNX Runtime's com.microsoft.SparseAttention."""
