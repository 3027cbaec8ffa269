"""Cases, outcomes, findings and their file formats. Nothing here imports torch."""
