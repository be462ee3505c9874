"""The intermediate representation of graph mode, and the recorder that builds it. Tensors are built on top of it."""
