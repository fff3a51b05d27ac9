"""What is raced. A suite has `workloads`, and their `operators`, `torch_peer` and `jax_peer`."""
