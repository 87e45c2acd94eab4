"""Between text and tokens, by the `tokenizers` library and Jinja's sandbox. Nothing here needs torch."""
