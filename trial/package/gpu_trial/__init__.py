"""What the GPU trial has eb build and test with jax's easyblock. jax itself comes from the module of Python."""

__version__ = '1.0'
