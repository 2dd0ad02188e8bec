"""One fine-tune under a real Trainer."""
