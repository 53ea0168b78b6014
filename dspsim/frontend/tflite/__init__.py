"""Import TFLite models, and run them in LiteRT as the reference."""
