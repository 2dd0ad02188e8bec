"""What stacks and replays share. Both run the module's steps without the Trainer's loop around each one."""
