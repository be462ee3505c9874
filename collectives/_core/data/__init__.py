"""What users pass as data: arrays, torch tensors and objects, and the headers that tell a receiver their type."""
