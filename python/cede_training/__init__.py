"""One-line helpers that save when cede asks, and resume from the last complete checkpoint.

Each module imports its own framework, and this one imports none:

- `cede_training.distributed` is for a plain PyTorch loop, on one rank or many.
- `cede_training.lightning` is for Lightning.
- `cede_training.huggingface` is for the Hugging Face Trainer.

Outside cede they save nothing, load nothing and handle no signal.
"""
