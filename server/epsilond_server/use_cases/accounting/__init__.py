"""What a release or a training run costs. `service` runs in the server, the rest in workers."""
