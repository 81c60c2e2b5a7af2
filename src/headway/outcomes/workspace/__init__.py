"""Find out what one run changed in its workspace, without writing to that workspace."""
