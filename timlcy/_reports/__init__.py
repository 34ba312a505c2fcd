"""Facts about a model, its speed and this machine, as `inspect`, `bench` and `info` print them."""
