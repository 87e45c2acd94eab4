"""Sentence embeddings: from a model of sentence-transformers to an `Embedder`."""
