"""Lines of descent: each is one `Trainer.fit`, paused between its individuals."""
