"""Multi-head latent attention with DeepSeek's dimensions."""
