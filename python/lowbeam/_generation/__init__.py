"""Text generation: from a language model to a `Generator`, and the `Generator` itself."""
