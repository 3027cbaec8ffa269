"""torch-mlir."""
