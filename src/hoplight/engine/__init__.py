"""The prepared graph, its kernels and its partitions. Adding a model needs nothing from in here."""
