"""Read and validate scenarios and platforms. pydantic and YAML stay inside this package."""
