"""Compares what batchloom borrows from TensorFlow and MXNet with the libraries themselves."""
