"""The Hugging Face example without cede's callback, as a program that cannot be changed."""

from pathlib import Path

from train_huggingface import make_trainer

trainer = make_trainer()
trainer.train(resume_from_checkpoint=any(Path(trainer.args.output_dir).glob("checkpoint-*")))
