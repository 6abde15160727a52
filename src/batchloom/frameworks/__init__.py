"""Handing batches over to torch, JAX, TensorFlow, Keras and Lightning."""
