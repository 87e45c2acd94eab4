"""What a call to an engine needs: from the model's own arguments to flat arrays, and back."""
